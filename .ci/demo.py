"""Run the real command line, and the script behind `make live`, against a loopback site made of the test fixtures."""

import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from test_ddg_search import Site, plain_environment  # noqa: E402

with Site() as site:
    site.serve_tea()
    env = {**plain_environment(), "DDG_SEARCH_ENDPOINT": site.url + "/html/", "DDG_SEARCH_ALLOW_PRIVATE": "1"}
    for args in (["green", "tea"], ["--prompt", "--max-chars", "850", "-n", "2", "How long should I steep green tea?"]):
        print("$ python -m ddg_search", shlex.join(args), flush=True)
        subprocess.run([sys.executable, "-m", "ddg_search", *args], cwd=ROOT, env=env, check=True)
    print("$ make live", flush=True)
    subprocess.run([sys.executable, ROOT / ".ci/live.py"], env=env, check=True)
