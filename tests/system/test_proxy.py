"""The service behind real nginx, which does TLS and the login, and with a real mail server."""

import email
import os
import ssl
import subprocess

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from browser import showing
from playwright.sync_api import expect

from dejascan.adapters.errors import UserError
from dejascan.service.admin.notify import send_digest
from dejascan.service.workspace import Workspace
from demo.servers import free_port, wait_for
from support import blob, dejascan, manifest, program, run

NGINX = """
daemon off; master_process off; pid {home}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off; client_body_temp_path {home}; proxy_temp_path {home};
  fastcgi_temp_path {home}; uwsgi_temp_path {home}; scgi_temp_path {home};
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
    auth_basic dejascan; auth_basic_user_file {home}/passwords;
    location / {{ proxy_pass {service}; proxy_set_header X-Remote-User $remote_user; }}
  }}
}}
"""


@pytest.fixture
def proxy(service, tls_files, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    (home := tmp_path / "nginx").mkdir()
    (home / "passwords").write_text("rev:{PLAIN}proxy-password\nvisitor:{PLAIN}other-password\n")
    places = {"home": home, "port": free_port(), "key": tls_files[0], "certificate": tls_files[1]}
    (home / "nginx.conf").write_text(NGINX.format(service=service.url, **places))
    with subprocess.Popen(
        [program("nginx", "nginx"), "-e", "stderr", "-c", home / "nginx.conf"]
    ) as process:
        wait_for((home / "nginx.pid").exists)
        yield f"https://127.0.0.1:{places['port']}"
        process.terminate()


@pytest.mark.slow
def test_from_the_digest_by_mail_to_a_decision_through_the_proxy(
    service, proxy, tls_files, new_page, tmp_path, monkeypatch
):
    mails, (key, certificate) = [], tls_files

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(
                email.message_from_bytes(envelope.content).get_payload(decode=True).decode()
            )
            return "250 OK"

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    smtp = Controller(
        Inbox(), "127.0.0.1", free_port(), server_hostname="localhost", tls_context=context,
        require_starttls=True, auth_required=True,
        authenticator=lambda *given: AuthResult(success=given[-1].password == b"mail-password"),
    )  # fmt: skip
    mail = {"email_to": ["qa@localhost"], "smtp_host": "127.0.0.1", "smtp_port": smtp.port}
    service.configure(
        web={"url": proxy, "proxy_user_header": "X-Remote-User", "trusted_proxies": ["127.0.0.1"]},
        digest=mail | {"smtp_username": "dejascan", "smtp_password": "mail-password"},
        folder_share={"path": tmp_path / "unmounted", "sweep": "* * * * *"},
    )
    dejascan(
        "audit",
        manifest(tmp_path, [("d", name, blob(1)) for name in "AB"]),
        "-w",
        service.workspace,
    )
    run(*service.command("user", "add", "rev", "--reviewer", "*", "--no-password"))
    service.start()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with pytest.raises(UserError, match="by mail"):
        send_digest(Workspace(service.workspace))
    smtp.start()
    send_digest(Workspace(service.workspace))
    smtp.stop()
    assert mails[0].split()[-1] == f"{proxy}/cases"

    for login, status in (
        (None, 401),
        (("visitor", "other-password"), 401),
        (("rev", "proxy-password"), 200),
    ):
        claim = {"X-Remote-User": "rev"}
        reply = service.session.get(
            f"{proxy}/api/cases", auth=login, headers=claim, verify=str(certificate)
        )
        assert reply.status_code == status
    page = new_page(http_credentials={"username": "rev", "password": "proxy-password"})
    page.goto(mails[0].split()[-1])
    page.get_by_role("link", name="Review").click()
    showing(page, "Case 1")
    page.keyboard.press("y")
    showing(page, "0 cases")
    expect(page.locator("#undo")).to_contain_text("your Yes on case 1")

    wait_for(lambda: service.session.get(f"{service.url}/health").status_code == 503, 150)
    wait_for(lambda: "sweeping folder share fails" in run(*service.command("status")).stdout)
