# @package _global_
# The generated pool is a fifth of ModelNet40's, and the demo should take about a minute.
known_ratio: 0.3
cycles: 4
budget: 60
