"""The other ways to start the app: with Streamlit's own command, and from a tile in JupyterLab."""

import os
import socket
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

ROOT = Path(__file__).parents[2]


@contextmanager
def serving(command, port_option, home, **environment):
    """Yields the process and its port, once that takes connections."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"HOME": str(home), "BROWSER": "true"} | environment
    command = [sys.executable, "-m", *map(str, command), f"{port_option}={port}"]
    with (home / "log").open("w") as log:
        process = psutil.Popen(command, cwd=home, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        while not process.net_connections("tcp"):
            with pytest.raises(psutil.TimeoutExpired):
                process.wait(0.2)
        yield process, port
    finally:
        for each in [*process.children(recursive=True), process]:
            each.terminate()
        process.wait(20)


def use_two_pages(page, base):
    page.get_by_label("Text", exact=True).fill("A river")
    page.get_by_role("link", name="Lookup", exact=True).click()
    expect(page.get_by_text("Is it exact?")).to_be_visible()
    assert page.url.startswith(f"{base}/lookup?")
    page.reload()
    expect(page.locator(".strip")).to_have_text("A river")
    page.get_by_role("link", name="Tokens", exact=True).click()
    page.get_by_text("Download", exact=True).click()
    page.reload()
    with page.expect_download() as saved:
        page.get_by_text("Download CSV").click()
    assert "river" in saved.value.path().read_text(encoding="utf-8-sig")


def test_streamlit_run_has_the_same_safe_defaults_and_takes_a_prefix(visit, tmp_path, handshake):
    command = ["streamlit", "run", ROOT / "app" / "main.py", "tiny", "--server.baseUrlPath=our/class"]
    with serving(command, "--server.port", tmp_path) as (process, port):
        base = f"http://127.0.0.1:{port}/our/class"
        use_two_pages(visit(at=base), base)  # which also fails if statistics are sent
        assert {each.laddr.ip for each in process.net_connections("tcp") if each.status == "LISTEN"} == {"127.0.0.1"}
        assert (handshake(base, "localhost"), handshake(base, "other.test")) == (101, 403)
    assert "Email" not in (tmp_path / "log").read_text()


def test_a_tile_in_jupyter_lab_opens_the_app_behind_the_proxy(browser, tmp_path):
    # The entry point as pyproject.toml has it now, whenever the package was last installed.
    group = "jupyter_serverproxy_servers"
    ((name, target),) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][group].items()
    (installed := tmp_path / "pkm_explore-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: pkm-explore\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    command = ["jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--IdentityProvider.token=secret"]
    command += ["--ServerApp.base_url=/user/pupil/", "--ServerApp.allow_remote_access=True"]  # as under JupyterHub
    command += ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.extension_manager=readonly"]
    with serving(command, "--port", tmp_path, PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT)])) as (_, port):
        hub, context = f"http://hub.localhost:{port}/user/pupil", browser.new_context()  # not a name that the app knows
        context.set_default_timeout(120_000)
        lab = context.new_page()
        lab.goto(f"{hub}/lab?token=secret")
        with context.expect_page() as opened:
            lab.locator(".jp-LauncherCard", has_text="pkm-explore").click()
        lab.close()
        use_two_pages(opened.value, f"{hub}/pkm-explore")
        opened.value.get_by_text("Upload", exact=True).click()
        large = {"name": "large.txt", "mimeType": "text/plain", "buffer": b"a" * 8_000_000}
        opened.value.locator("input[type=file]").set_input_files(large)
        expect(opened.value.get_by_role("alert")).to_contain_text("limit of 7 MB")
        context.close()
