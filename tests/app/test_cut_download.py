"""A download of a base model that breaks off is reported, passes for no model, and succeeds at the next try."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REVISION = "0" * 40
FILES = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": bytes(range(256)) * 400}
TWO_TRIES = f"""
import sys, time, urllib.request
from pkm_explore.errors import UserError
from pkm_explore.models.pretrained import Base

time.sleep = lambda seconds: None  # the hub's client waits between its own retries
base = Base("some/base", "{REVISION}")
try:
    base.download(lambda done, total: None)
except UserError as error:
    print(error)
print(base.folder())
urllib.request.urlopen(sys.argv[1] + "/mend")
print(base.download(lambda done, total: None))
"""


class UnsteadyHub(BaseHTTPRequestHandler):
    """Until it is mended, it sends no byte past the middle of the weights."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        body, start = self.answer()
        if self.path.endswith("safetensors") and not self.server.mended:
            body = body[: len(body) // 2]
        self.wfile.write(body[start:])

    def answer(self):
        if self.path == "/mend":
            self.server.mended = True
        listing = json.dumps({"id": "some/base", "siblings": [{"rfilename": name} for name in FILES]}).encode()
        body = FILES.get(self.path.rpartition("/")[2], listing)
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body) - start)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", REVISION)
        self.end_headers()
        return body, start


def test_a_download_that_is_cut_off_midway(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), UnsteadyHub) as hub:
        hub.mended, address = False, f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        environment = os.environ | settings | {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", TWO_TRIES, address], env=environment, capture_output=True, text=True, timeout=120
        )
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    message, half_done, folder = done.stdout.splitlines()
    assert "could not be downloaded" in message and half_done == "None"
    assert (tmp_path / folder / "model.safetensors").read_bytes() == FILES["model.safetensors"]
