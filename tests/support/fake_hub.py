"""A loopback HTTP server for huggingface_hub: datasets from a directory, and model repositories in memory."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

TOKEN = "hf_fake_token"
LICENSES = ["apache-2.0", "mit", "cc-by-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0", "unknown", "other"]


class Response(NamedTuple):
    status: int
    body: bytes
    headers: dict | None = None


def make_json_response(content, status=200, headers=None):
    return Response(status, json.dumps(content).encode(), headers)


def make_error_response(status, message, headers=None):
    return make_json_response({"error": message}, status, headers)


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)  # the commit of each revision other than main
    commits: dict = field(default_factory=lambda: {"0" * 40: {".gitattributes": b""}})

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        sha = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha] = self.files | files
        return sha


class Hub(ThreadingHTTPServer):
    def __init__(self, dataset_directory):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.dataset_directory = dataset_directory  # ORG/NAME below it is a dataset repository
        self.repos = {}
        self.blobs = {}
        self.account = {  # of TOKEN
            "type": "user",
            "name": "owner",
            "orgs": [{"name": "lab", "roleInOrg": "write"}],
            "auth": {"type": "access_token", "accessToken": {"role": "write"}},
        }

        # What the client sent.
        self.requests = []  # "METHOD /path"
        self.received_bytes = b""
        self.validation_requests = []  # (content, headers)

        # Fault injection.
        self.error_status = None  # if set, every request fails with it
        self.responses = {}  # a `Response` for the requests whose "METHOD /path" matches each pattern
        self.transform_download = lambda filename, content: content

    def close(self):
        """Stop listening, so that connections are refused."""
        self.shutdown()
        self.server_close()


class RequestError(Exception):
    def __init__(self, status, error_code=""):
        super().__init__(status, error_code)
        self.response = make_json_response({}, status, {"X-Error-Code": error_code})


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query = parse_qs(url.query)
        self.server.requests.append(f"{self.command} {url.path}")
        self.server.received_bytes += self.requestline.encode() + bytes(self.headers) + self.body
        try:
            response = self.dispatch_request(url.path)
        except RequestError as error:
            response = error.response
        self.write_response(response)

    do_DELETE = do_HEAD = do_POST = do_PUT = do_GET

    def dispatch_request(self, path):
        for pattern, response in self.server.responses.items():
            if re.search(pattern, f"{self.command} {path}"):
                return response
        if self.server.error_status:
            raise RequestError(self.server.error_status)
        if self.headers.get("Authorization") not in (None, f"Bearer {TOKEN}"):
            raise RequestError(401)
        repo_api = "/api/(models|datasets)/([^/]+/[^/]+)"
        routes = {
            "/api/whoami-v2": self.get_account,
            "/api/repos/create": self.create_repo,
            "/api/repos/delete": self.delete_repo,
            "/api/validate-yaml": self.validate_card,
            "/api/models": self.search_models,
            f"{repo_api}/revision/([^/]+)/?": self.get_repo_info,
            f"{repo_api}/tree/([^/]+)/?": self.list_files,
            f"{repo_api}/preupload/([^/]+)/?": self.get_upload_modes,
            f"{repo_api}/commit/([^/]+)/?": self.create_commit,
            r"/[^/]+/[^/]+\.git/info/lfs/objects/batch": self.get_upload_urls,
            "/blobs/(.*)": self.store_blob,
            "/(datasets)?/?([^/]+/[^/]+)/resolve/([^/]+)/(.*)": self.get_file,
        }
        for pattern, handler in routes.items():
            if match := re.fullmatch(pattern, path):
                return handler(*map(unquote, match.groups("")))
        raise RequestError(404)

    def resolve_revision(self, repo_type, repo_id, revision):
        """Return the repository, and the commit hash of `revision`."""
        repo = self.server.repos.get(repo_id)
        root = self.server.dataset_directory / repo_id
        if repo_type == "datasets" and root.is_dir():
            paths = (path for path in root.rglob("*") if path.is_file())
            repo = Repo(commits={"a" * 40: {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}})
        if not repo or (repo.private and "Authorization" not in self.headers):
            raise RequestError(404, "RepoNotFound")
        sha = repo.head if revision == "main" else repo.refs.get(revision, revision)
        if sha not in repo.commits:
            raise RequestError(404, "RevisionNotFound")
        return repo, sha

    def get_account(self):
        return make_json_response(self.server.account)

    def delete_repo(self):
        arguments = json.loads(self.body)
        del self.server.repos[f"{arguments['organization']}/{arguments['name']}"]
        return make_json_response({})

    def create_repo(self):
        arguments = json.loads(self.body)
        repo_id = f"{arguments['organization']}/{arguments['name']}"
        status = 409 if repo_id in self.server.repos else 200
        self.server.repos.setdefault(repo_id, Repo(private=arguments.get("visibility") == "private"))
        return make_json_response({"url": f"{self.server.url}/{repo_id}"}, status)

    def validate_card(self):
        content = json.loads(self.body)["content"]
        self.server.validation_requests.append((content, self.headers))
        metadata = yaml.safe_load(content.partition("\n---\n")[0])
        errors = []
        if metadata["license"] not in LICENSES:
            errors.append({"message": f'"license" must be one of {LICENSES}'})
        if not re.fullmatch("[a-z0-9.-]+", metadata.get("license_name", "absent")):
            errors.append({"message": '"license_name" fails to match the required pattern'})
        return make_json_response({"errors": errors, "warnings": []}, 400 if errors else 200)

    def search_models(self):
        required_tag = self.query["filter"][0]
        substring = self.query.get("search", [""])[0]
        models = []
        for repo_id, repo in self.server.repos.items():
            card = repo.files.get("README.md", b"").decode()
            tags = re.findall("^- (.*)", card, re.MULTILINE)
            tags += [f"license:{name}" for name in re.findall("^license: (.*)", card, re.MULTILINE)]
            if required_tag in tags and substring in repo_id and not repo.private:
                models.append({"id": repo_id, "tags": tags, "downloads": 3, "private": False})
        return make_json_response(models)

    def get_repo_info(self, repo_type, repo_id, revision):
        repo, sha = self.resolve_revision(repo_type, repo_id, revision)
        siblings = [_describe_file(path, content) for path, content in repo.commits[sha].items()]
        return make_json_response({"id": repo_id, "sha": sha, "private": repo.private, "siblings": siblings})

    def list_files(self, repo_type, repo_id, revision):
        repo, sha = self.resolve_revision(repo_type, repo_id, revision)
        entries = [
            {"type": "file", "path": path, "size": len(content), "oid": _compute_digest(content)}
            for path, content in repo.commits[sha].items()
        ]
        return make_json_response(entries)

    def get_upload_modes(self, repo_type, repo_id, revision):
        repo, _ = self.resolve_revision(repo_type, repo_id, revision)
        files = []
        for file in json.loads(self.body)["files"]:
            path = file["path"]
            upload_mode = "lfs" if _is_lfs_file(path) else "regular"
            # By this id, the client skips an unchanged file.
            oid = _compute_object_id(path, repo.files[path]) if path in repo.files else None
            files.append({"path": path, "uploadMode": upload_mode, "shouldIgnore": False, "oid": oid})
        return make_json_response({"files": files})

    def create_commit(self, repo_type, repo_id, revision):
        repo, parent_sha = self.resolve_revision(repo_type, repo_id, revision)
        header, *additions = (json.loads(line)["value"] for line in self.body.splitlines())
        if header.get("parentCommit", parent_sha) != parent_sha:
            raise RequestError(412)
        files = {
            file["path"]: self.server.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            for file in additions
        }
        sha = repo.commit(files)
        return make_json_response({"commitUrl": f"{self.server.url}/{repo_id}/commit/{sha}", "commitOid": sha})

    def get_upload_urls(self):
        objects = json.loads(self.body)["objects"]
        for lfs_object in objects:
            lfs_object["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{lfs_object['oid']}"}}
        return make_json_response({"objects": objects})

    def store_blob(self, oid):
        self.server.blobs[oid] = self.body
        return make_json_response({})

    def get_file(self, repo_type, repo_id, revision, path):
        repo, sha = self.resolve_revision(repo_type, repo_id, revision)
        if repo.gated:
            raise RequestError(403, "GatedRepo")
        content = repo.commits[sha].get(path)
        if content is None:
            raise RequestError(404, "EntryNotFound")
        body = self.server.transform_download(path, content) if self.command == "GET" else content
        return Response(200, body, {"X-Repo-Commit": sha, "ETag": _compute_digest(content)})

    def write_response(self, response):
        self.send_response(response.status)
        headers = (response.headers or {}) | {"Content-Length": len(response.body)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def log_message(self, *arguments):
        pass


def _compute_digest(content):
    return hashlib.sha256(content).hexdigest()


def _compute_object_id(path, content):
    if _is_lfs_file(path):
        return _compute_digest(content)
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _is_lfs_file(path):
    return path.endswith(".safetensors")


def _describe_file(path, content):
    lfs = {"size": len(content), "sha256": _compute_digest(content), "pointerSize": 133}
    return {"rfilename": path, "size": len(content), "lfs": lfs if _is_lfs_file(path) else None}
