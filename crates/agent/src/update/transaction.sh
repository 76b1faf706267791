#!/bin/sh
# transaction.sh NAME PROGRAM [ARGUMENT...]
# Leaves the output and the exit code in files, as the agent that asked may be gone by then.
name=$1
shift
"$@" </dev/null >>"$name.log" 2>&1
echo $? >"$name.status"
