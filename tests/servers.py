"""Stand-ins on loopback for a judge's endpoint and for the hub."""

import base64
import contextlib
import hashlib
import http.server
import json
import threading
import urllib.parse


@contextlib.contextmanager
def serving(respond):
    """`respond(request)` gives a status, a body and perhaps headers; or None, to hang up. Yields the address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle_any(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if answer := respond(self):
                status, body, *headers = answer
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(body),
                    **dict(*headers),
                }.items():
                    self.send_header(name, str(value))
                with contextlib.suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(body * (self.command != "HEAD"))

        do_GET = do_HEAD = do_POST = handle_any

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(text):
    return 200, {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}


class Endpoint:
    """A model that `decide`s each case: with a text, or with a whole response. It keeps what it was sent."""

    def __init__(self, decide, parse=json.loads):
        self.decide, self.parse, self.cases, self.keys, self.images = decide, parse, [], set(), []

    def __call__(self, request):
        content = json.loads(request.body)["messages"][-1]["content"]
        *images, text = [{"text": content}] if isinstance(content, str) else content
        self.images += [base64.b64decode(image["image_url"]["url"].partition(",")[2]) for image in images]
        self.cases.append(case := self.parse(text["text"]))
        self.keys.add(request.headers["Authorization"])
        verdict = self.decide(case)
        return completion(verdict) if isinstance(verdict, str) else verdict


def hub(name, folder):
    """Serves the files under `folder` as the data set `name`."""
    files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    commit, ids = "a" * 40, {path: hashlib.sha1(content).hexdigest() for path, content in files.items()}

    def respond(request):
        path = urllib.parse.unquote(urllib.parse.urlsplit(request.path).path)
        if path.startswith(f"/api/datasets/{name}/tree/"):
            return 200, [{"type": "file", "path": each, "size": len(files[each]), "oid": ids[each]} for each in files]
        if path.startswith(f"/api/datasets/{name}"):
            return 200, {"id": name, "sha": commit, "siblings": [{"rfilename": each} for each in files]}
        if (file := path.removeprefix(f"/datasets/{name}/resolve/{commit}/")) in files:
            return 200, files[file], {"ETag": f'"{ids[file]}"', "X-Repo-Commit": commit}
        return 404, {}, {"X-Error-Code": "RepoNotFound"}

    return respond
