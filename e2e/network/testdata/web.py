import os, ssl

KEY = os.environ.get("KEY", "")


def secure(port, name="api.test"):
    # Python 3.13's default, which wants an Authority Key Identifier.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(os.environ["NODE_EXTRA_CA_CERTS"])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context.wrap_socket(create_connection((name.encode(), port)), server_hostname=name)


def request(s, path, *headers):
    """Sends a request with the secret, and returns the status and a file for the body."""
    lines = [f"GET {path} HTTP/1.1", "Host: api.test", f"Authorization: Bearer {KEY}", *headers, "", ""]
    s.sendall("\r\n".join(lines).encode())
    file = s.makefile("rb")
    status = file.readline().split()[1].decode()
    while file.readline().strip():
        pass
    return status, file


class WebSocket:
    def __init__(self, port):
        self.s = secure(port)
        key = "Sec-WebSocket-Key: " + "A" * 22 + "=="
        self.status, self.file = request(
            self.s, "/socket", "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", key
        )

    def receive(self):
        return self.file.read(self.file.read(2)[1]).decode()

    def echo(self, text):
        try:
            self.s.sendall(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text.encode())
            return self.receive()
        except (OSError, IndexError):
            return "closed"
