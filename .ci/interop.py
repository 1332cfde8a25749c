"""Check the MCP server with the official client, in each of its modes."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from test_ddg_search import Site, reply, row  # noqa: E402


async def check(mode, site):
    # The client passes no proxy variable on, so the flags must do. The site is its own proxy.
    flags = ["--mcp", "--endpoint", "http://search.test/html/", "--proxy", site.url]
    server = StdioServerParameters(command=sys.executable, args=[str(ROOT / "ddg_search.py"), *flags])
    async with Client(server, mode=mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["search", "fetch"]
        for tool, arguments, fails, expected in [
            ("search", {"query": "gate code"}, False, "[1] Field notes (snippet only)"),
            ("search", {"query": "gate code", "read": True, "max_chars": 1000}, False, "The gate code is 4417"),
            ("fetch", {"url": "http://notes.test/long"}, False, "continue with start_index="),
            ("fetch", {"url": "http://notes.test/chart.pdf"}, True, "PDF not read"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error == fails and expected in result.content[0].text, result
    print(f"MCP mode {mode}: ok")


with Site() as site:
    site.serve_tea()
    site.routes["/html/"] = reply(row("http://notes.test/long", "Field notes"))
    for mode in ("legacy", "auto", "2026-07-28"):
        asyncio.run(asyncio.wait_for(check(mode, site), 60))
