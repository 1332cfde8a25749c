"""One real search and its pages, with a verdict to paste into a bug report. CI never runs it against the web.

usage: live.py [WORDS ...]      settings come from the DDG_SEARCH_ variables
"""

import logging
import platform
import ssl
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import ddg_search as ddg  # noqa: E402


def report(query):
    client, started = ddg.Client(), time.monotonic()
    print(f"ddg_search {ddg.__version__}, Python {platform.python_version()}, {sys.platform}, {ssl.OPENSSL_VERSION}")
    print(f"provider {client.provider}, method {client.method}, proxy setting {'on' if client.proxy else 'off'}")
    try:
        found = ddg.get_web_search_results(query, client=client)
    except ddg.WebError as error:
        verdict = "BLOCKED" if isinstance(error, ddg.BlockedError) else "FAILED"
        print(f"{verdict}: {error} [{error.code}, status {error.status}]")
        return False
    for source in found["results"]:
        print(f"  {source['url']}: {source['error'] or str(len(source['content'])) + ' characters'}")
    count, read = len(found["results"]), sum(not source["error"] for source in found["results"])
    print(
        f"{'OK' if read else 'FAILED'}: {found['provider']} gave {count} results, and {read} were read, "
        f"in {time.monotonic() - started:.1f} s"
    )
    return bool(read)


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="warning: %(message)s")
    sys.exit(not report(" ".join(sys.argv[1:]) or "how long to steep green tea"))
