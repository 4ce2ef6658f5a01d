"""The store of a study that runs here, when that store is on a server."""

import json
import time
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, cast

from tilewright._client.server import Server
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.evidence import Measurement, Setting
from tilewright.analytical.operator import Task
from tilewright.errors import InputError
from tilewright.service.remote_studies import About, NewResult, NewRun, Question, Recalled, Related
from tilewright.service.results import Result
from tilewright.service.study_store import Begun, StudyStore
from tilewright.tuner.agenda import SearchResult
from tilewright.tuner.history import Known, PriorRuns

_PAUSES_S = (0.5, 1, 2, 4, 8, 16, 32)


class RemoteStudyStore(StudyStore):
    """Each method has the server call the method of the same name on its own store."""

    def __init__(self, server: Server, catalogue: Catalogue) -> None:
        self._server, self._catalogue = server, catalogue

    def finished(self, task: Task, setting: Setting, trials: int | None) -> Result | None:
        return cast(Result | None, self._step("finished", Question.of(task, setting, trials=trials)))

    def recall(
        self, task: Task, setting: Setting, trials: int | None, timeout_s: float
    ) -> tuple[Known, Begun]:
        question = Question.of(task, setting, trials=trials, timeout_s=timeout_s)
        fields = dict(Recalled.model_validate(self._step("recall", question)))
        begun = Begun(setting, fields.pop("supersedes"), fields.pop("ended_runs"))
        return Known(**fields, related=partial(self.related, task, setting)), begun

    def record(self, task: Task, setting: Setting, run: Measurement) -> None:
        self._step("record", NewRun.of(task, setting, run=run))

    def conclude(self, task: Task, begun: Begun, found: SearchResult, seed: int) -> Result:
        return cast(
            Result, self._step("conclude", NewResult.of(task, **begun._asdict(), found=found, seed=seed))
        )

    def related(self, task: Task, setting: Setting) -> list[PriorRuns]:
        related = []
        for each in map(Related.model_validate, self._step("related", Question.of(task, setting))):
            # A newer server may know a field or a value that this client does not.
            with suppress(InputError):
                other = self._catalogue.task(
                    *(each.definition[name] for name in ("problem", "pins", "allow"))
                )
                related.append(PriorRuns(other, each.runs))
        return related

    def _step(self, name: str, message: About) -> Any:
        send = partial(self._server.send, "POST", f"/v1/studies/{name}", message.model_dump_json().encode())
        response = send()
        # A device run is costly to lose, and after 429 the server has done nothing.
        for pause_s in _PAUSES_S:
            if response.status != HTTPStatus.TOO_MANY_REQUESTS:
                break
            time.sleep(pause_s)
            response = send()
        return json.loads(self._server.checked(response).data)
