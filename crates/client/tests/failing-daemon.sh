#!/bin/sh
# Stands in for a daemon that cannot start, and says what it was started with.
exec >&2
echo "error: no room"
echo "arguments: $*"
echo "directory: $(pwd)"
[ -e "/dev/fd/$THREADKEEP_TEST_FD" ] && echo "leaked a descriptor"
env
exit 1
