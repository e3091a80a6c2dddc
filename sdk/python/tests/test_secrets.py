import http.server
import threading

from support import Case

from bvisor import ForkOptions, HTTPResponse, SandboxConfig, Secret


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["X-Key"] == "the real value" else 401)
        self.end_headers()

    def log_message(self, *_):
        pass


class Secrets(Case):
    def test_secrets_rules_and_hooks(self):
        server = http.server.HTTPServer(("127.0.0.1", 0), Site)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        host, seen = f"127.0.0.1:{server.server_port}", []

        def statuses(sb, paths):
            script = f"""curl -s -o /dev/null -w '%{{http_code}} ' -H "X-Key: $KEY" {host}/{{{paths}}}"""
            return [word for word in sb.bash(script).stdout_text.split() if word.isdigit()]

        secret = Secret("KEY", "the real value", [f"http://{host}"], headers=["X-Key"])
        sb = self.sandbox(
            secrets=[secret],
            network_allow=[host],
            deny_http=[f"{host}/rule"],
            on_request=lambda request: request.path != "/hook",
            on_response=seen.append,
        )
        self.assertEqual(statuses(sb, "a,rule,hook"), ["200", "403", "403"])
        self.assertEqual(seen[0], HTTPResponse("GET", "http", "127.0.0.1", server.server_port, "/a", 200))
        with sb.fork(ForkOptions(deny_http=[f"{host}/a"])) as fork:
            self.assertEqual(statuses(fork, "a,b,rule"), ["403", "200", "403"])
        sb.set_secrets([])
        sb.set_network(allow=[host], allow_http=[f"{host}/rule"])
        self.assertEqual(statuses(sb, "a,rule"), ["403", "401"])
        self.sandbox(install_ca=True).set_secrets([secret])

        self.assertNotIn("real", repr(SandboxConfig(secrets=[secret], proxy="http://me:real@proxy.test:1")))
        self.assertRaisesRegex(Exception, "the proxy", self.sandbox, proxy="nonsense")
        self.assertRaisesRegex(TypeError, "hosts must be a list", Secret, "KEY", "value", host)
