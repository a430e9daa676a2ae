# @package _global_
# The benchmark on the reduced PointNet.
defaults:
  - override /data: modelnet40
  - override /preset: cpu

threads: 1
out: runs/benchmark_cpu

hydra:
  sweeper:
    params:
      seed: 0,1,2
      known_ratio: 0.2
      strategy: eb_osal_plus,eb_osal,eb_osal_no_ekus,eb_osal_no_ess,random,entropy,margin,coreset,badge,lfosa,mqnet,bual,eoal,eaoa,e2oal
