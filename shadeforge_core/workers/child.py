"""The main loop of a worker process: read jobs from stdin, and write replies to stdout."""

import faulthandler
import os
import pickle
import pkgutil
import queue
import shutil
import signal
import sys
import threading
import traceback
from typing import Any

from shadeforge_core.errors import UserError
from shadeforge_core.progress import job_listeners


def serve_jobs(temp_directory: str) -> None:
    # Blender prints from C, so only redirecting the descriptor keeps its output out of the replies.
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Blender's own handler ignores Ctrl-C
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def send_reply(kind: str, value: Any) -> None:
        reply_stream.write(pickle.dumps((kind, value)))
        reply_stream.flush()

    def receive_jobs() -> None:
        # stdin closes when the parent exits, even on SIGKILL.
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            shutil.rmtree(temp_directory, ignore_errors=True)
            os._exit(1)

    threading.Thread(target=receive_jobs, daemon=True).start()
    job_listeners.append(lambda count: send_reply("progress", count))
    while True:
        function_name, args = pickle.loads(jobs.get())
        try:
            send_reply("result", pkgutil.resolve_name(function_name)(*args))
        except (UserError, OSError) as error:
            send_reply("error", error)
        except Exception as error:
            traceback.print_exc()
            sys.stderr.flush()
            send_reply("failure", f"{type(error).__name__}: {error}".strip().splitlines()[0])


if __name__ == "__main__":
    serve_jobs(sys.argv[1])
