# @package _global_
# The benchmark on fixed features.
defaults:
  - override /data: modelnet40
  - override /preset: instant

threads: 1
out: runs/benchmark_instant

hydra:
  sweeper:
    params:
      seed: 0,1,2,3,4
      known_ratio: 0.2,0.3,0.4
      strategy: eb_osal_plus,eb_osal,eb_osal_no_ekus,eb_osal_no_ess,random,entropy,margin,coreset,badge,lfosa,mqnet,bual,eoal,eaoa,e2oal
