"""One reader per file format.

A reader takes a path and returns the shapes in the file. Its `InputError` messages omit the file
name, which `pc_osal.clouds.reading` prepends.
"""
