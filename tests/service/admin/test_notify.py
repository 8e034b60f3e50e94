import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dejascan.adapters.errors import UserError
from dejascan.service.admin.notify import send_digest
from support import blob, configured, manifest


def test_the_digest_tells_each_case_once_and_no_id(workspace, audited, tmp_path):
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    class Mail(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 \r\n")
            for line in self.rfile:
                if line.lower().startswith(b"data"):
                    self.wfile.write(b"354 \r\n")
                    heard.append(b"".join(iter(self.rfile.readline, b".\r\n")).decode())
                self.wfile.write(b"221 \r\n" if line.lower().startswith(b"quit") else b"250 \r\n")

    audited(manifest(tmp_path, [("SECRET", f"SECRET{n}", blob(1)) for n in range(2)]))
    with (
        HTTPServer(("127.0.0.1", 0), Hook) as hook,
        socketserver.TCPServer(("127.0.0.1", 0), Mail) as mail,
    ):
        for server in (hook, mail):
            threading.Thread(target=server.handle_request, daemon=True).start()
        ways = f'webhook = "http://127.0.0.1:{hook.server_port}"\n'
        ways += 'email_to = ["qa@localhost"]\nsmtp_host = "127.0.0.1"'
        here = configured(workspace, f"[digest]\n{ways}\nsmtp_port = {mail.server_address[1]}")
        send_digest(here)
    send_digest(here)
    assert [("1 new case" in text, "SECRET" in text) for text in heard] == [(True, False)] * 2


def test_a_redirected_digest_is_not_taken_for_delivered(workspace, audited, tmp_path):
    statuses = [302, 204]

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(statuses.pop(0))
            self.send_header("Location", "/login")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    audited(manifest(tmp_path, [("A", f"P{n}", blob(1)) for n in range(2)]))
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=(0.05,), daemon=True).start()
        here = configured(workspace, f'[digest]\nwebhook = "http://127.0.0.1:{hook.server_port}"')
        with pytest.raises(UserError, match="HTTP 302"):
            send_digest(here)
        send_digest(here)
        hook.shutdown()
    assert not statuses
