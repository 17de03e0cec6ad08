"""The far end of child.ts: answers each line of JSON with another, and idles in between."""

import json
import os
import sys
import time


def wait_until_idle() -> None:
    """Thread pools spin for up to 200 ms after their work, which would come out of heed's turn."""
    pause = 0.025
    for _ in range(40):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 20:
            return


def answer(server: object) -> None:
    """A request's `op` names a method of `server`, and the rest is its arguments. One that fails gets {error}."""
    # Whatever a library prints goes to standard error, so that it is not taken for a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(server, request.pop("op"))(**request)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        wait_until_idle()
        print(json.dumps(reply), file=replies, flush=True)
