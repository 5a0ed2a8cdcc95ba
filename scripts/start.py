"""Start the workbench, installing it first if need be. Arguments are passed on to the `workbench` command."""

import sys

import environment

environment.prepare(compiles=True)
environment.hand_over("-m", "workbench", *sys.argv[1:])
