"""`tee.py FOLDER PROGRAM ARGUMENT...` stands in for PROGRAM, and records its stdin and stdout in FOLDER."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

folder, *command = sys.argv[1:]
mode = next((word for word in command if word in ("app-server", "exec", "acp")), None)
if mode is None:
    os.execv(command[0], command)

record = tempfile.mkdtemp(prefix=f"{mode}.", dir=folder)
child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
signal.signal(signal.SIGTERM, lambda *_: child.terminate())


def copy(source, sink, name):
    with suppress(BrokenPipeError), open(f"{record}/{name}", "wb", buffering=0) as log, sink:
        while chunk := os.read(source, 1 << 16):
            log.write(chunk)
            sink.write(chunk)
            sink.flush()


threading.Thread(target=copy, args=(0, child.stdin, "received"), daemon=True).start()
copy(child.stdout.fileno(), sys.stdout.buffer, "sent")
os._exit(child.wait())
