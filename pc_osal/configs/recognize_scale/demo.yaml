# @package _global_
# The generated classes are few and easy, and the demo should take well under a minute.
training_length: 1
