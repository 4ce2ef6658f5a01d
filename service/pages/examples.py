"""The shell example of each endpoint on `/docs`.

An example runs as it stands, on any store. One that needs an id makes its own job or result first, so that
trying it never cancels or withdraws somebody's work.
"""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.service.pages.links import url

_SIZE = 4096
_QUERIES = {
    ("GET", "/v1/export"): "shapes=128x7168x2048",
    ("GET", "/v1/dispatch"): "shapes=1..64x7168x2048&kernel=tiles",
    ("GET", "/v1/tilings/{op}"): "size=4096",
    ("DELETE", "/v1/jobs"): "older_than_days=3650",
}
_BODIES = {"/v1/jobs/{id}": {"priority": 5}}
_KERNEL = {
    "name": "docs_example",
    "shape": ["size"],
    "parameters": {"BLOCK": [128, 256]},
    "baseline": {"BLOCK": 128},
}


@dataclass(frozen=True)
class Examples:
    origin: str
    has_tokens: bool

    def script(self, operation: Mapping[str, Any]) -> str:
        """Return the example of an OpenAPI operation that also has its `method` and `path`."""
        method, path = operation["method"], operation["path"]
        target = path.format(id="$ID", name=_KERNEL["name"], op=_KERNEL["name"])
        parameters = operation.get("parameters", ())
        target = url(
            target, {each["name"]: _SIZE for each in parameters if each["required"] and each["in"] == "query"}
        )
        if query := _QUERIES.get((method, path)):
            target += f"?{query}"
        bodies = operation.get("requestBody", {}).get("content", {})
        body = (
            bodies["application/json"].get("example", _BODIES.get(path, {}))
            if "application/json" in bodies
            else None
        )
        command = self._curl(target, method, body, guarded="security" in operation)
        if "multipart/form-data" in bodies:
            command = f"printf 'M,N,K\\n128,7168,2048\\n' | {command} -F 'file=@-;filename=shapes.csv'"
        return "\n".join([*self._preparation(path), command])

    def _preparation(self, path: str) -> list[str]:
        """Return the commands that make what a path's example needs."""
        if path == "/v1/jobs/{id}/retry":
            # No tiling has this pin, so the row can be retried even if a worker gets to it first.
            return [self._new_job(set="baseM=4096"), self._quiet("/v1/jobs/$ID", "DELETE")]
        if path.startswith("/v1/jobs/{id}"):
            return [self._new_job()]
        if path.startswith("/v1/results/{id}"):
            read = self._read(self._curl("/v1/history/matmul?M=17&N=48&K=64"), '["results"][0]["id"]')
            return [
                self._quiet("/v1/jobs", "POST", {"shapes": ["17x48x64"]}),
                f"for try in $(seq 120); do ID=$({read} 2>/dev/null) && break; sleep 1; done",
            ]
        if path.startswith(("/v1/kernels/{name}", "/v1/tilings/{op}")):
            return [self._quiet("/v1/kernels", "POST", _KERNEL)]
        if path == "/v1/misses/tune":
            return [self._quiet("/v1/tilings/matmul?M=$(($$ % 4096 + 1))&N=48&K=64")]
        return []

    def _new_job(self, **fields: str) -> str:
        submit = self._curl("/v1/jobs", "POST", {"shapes": ["64x512x512"], **fields})
        return "ID=$(" + self._read(submit, '["id"]') + ")"

    def _read(self, command: str, member: str) -> str:
        return f"{command} -s |\n  python3 -c 'import json, sys; print(json.load(sys.stdin){member})'"

    def _quiet(self, target: str, method: str = "GET", body: object = None) -> str:
        return f"{self._curl(target, method, body)} -s -o /dev/null"

    def _curl(self, target: str, method: str = "GET", body: object = None, guarded: bool = True) -> str:
        # The origin comes from a request's Host header, so it never stands where the shell expands.
        expands = "$" in target
        words = [
            "curl",
            f'{shlex.quote(self.origin)}"{target}"' if expands else shlex.quote(self.origin + target),
        ]
        if method != "GET":
            words += ["-X", method]
        if self.has_tokens and guarded:
            words += ["-H", '"Authorization: Bearer $TOKEN"']
        if body is not None:
            words += ["-H", "'Content-Type: application/json'", "-d", shlex.quote(json.dumps(body))]
        return " ".join(words)
