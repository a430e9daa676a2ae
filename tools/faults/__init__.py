"""Fault injection: kills, full disks, races and corruption. It requires Linux and strace.

Each trial runs a small command in a fork and causes one fault in it. The directory must then be as
before or as after the command, and repeating the command must give the undisturbed result.

The fault `full-disk` runs only when it is named, on a small file system. As root:

    mkdir small
    unshare --mount sh -c 'mount -t tmpfs -o size=32m none small &&
        python tools/faults --faults full-disk --disk small'
"""
