"""The token service and the blob storage of a registry like Docker Hub, on HTTPS port 5001."""

import ssl
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

LOGIN = "Basic bWU6aHVudGVyMg=="


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        url, login = urlsplit(self.path), self.headers["Authorization"]
        wanted = {"service": ["hub"], "scope": ["repository:app:pull"]}
        if url.path == "/token" and login == LOGIN and parse_qs(url.query) == wanted:
            self.send_response(200)
            self.send_header("Content-Length", "13")
            self.end_headers()
            self.wfile.write(b'{"token":"t"}')
        elif url.path != "/token" and login is None:
            super().do_GET()
        else:
            self.send_error(401)


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.maximum_version = ssl.TLSVersion.TLSv1_2
context.load_cert_chain("../hub.pem", "../hub.key")
server = ThreadingHTTPServer(("0.0.0.0", 5001), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
