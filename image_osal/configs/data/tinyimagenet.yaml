name: tinyimagenet
