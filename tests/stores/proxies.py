"""Relays on the loopback address, which let a test watch a client and fail it at any step."""

import http.client
import http.server
import select
import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import unquote

DROP, CUT = "drop the connection before the request", "drop it half way through the answer"


@contextmanager
def _serving(server):
    with server:
        server.daemon_threads, server.handle_error = True, lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def http_proxy(port):
    """`requests` lists each as "GET /path". `fault` may give one a status, DROP or CUT."""
    proxy = SimpleNamespace(requests=[], fault=lambda request: None)

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def body(self):
            if self.headers.get("Transfer-Encoding") != "chunked":
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            del self.headers["Transfer-Encoding"]
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        def relay(self):
            body = self.body()
            proxy.requests.append(request := f"{self.command} {unquote(self.path)}")
            fault = proxy.fault(request)
            self.close_connection = fault in (DROP, CUT)
            if fault == DROP:
                return
            status, headers, answer = fault, {"Content-Length": 0}, b""
            if fault in (None, CUT):
                del self.headers["Expect"]
                with closing(http.client.HTTPConnection("127.0.0.1", port)) as upstream:
                    upstream.request(self.command, self.path, body or None, dict(self.headers))
                    response = upstream.getresponse()
                    status, answer = response.status, response.read()
                headers = {name.title(): value for name, value in response.getheaders()}
                if self.command != "HEAD":
                    headers["Content-Length"] = len(answer)
            self.send_response_only(status)
            for name, value in headers.items():
                if name not in ("Transfer-Encoding", "Connection"):
                    self.send_header(
                        name,
                        value.replace(f":{port}", f":{proxy.port}")
                        if name == "Location"
                        else value,
                    )
            self.end_headers()
            self.wfile.write(answer[: len(answer) // 2] if fault == CUT else answer)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    with _serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as proxy.port:
        proxy.url = f"http://127.0.0.1:{proxy.port}"
        yield proxy


@contextmanager
def tcp_proxy(port):
    """`should_drop` is shown each piece of data, and whether it is the client's."""
    proxy = SimpleNamespace(should_drop=lambda data, is_client: False)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                ends = {self.request: server, server: self.request}
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := (end := select.select(ends, [], [])[0][0]).recv(2**16):
                    if proxy.should_drop(data, end is self.request):
                        return
                    ends[end].sendall(data)

    with _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as proxy.port:
        yield proxy
