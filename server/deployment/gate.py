"""The sites' port. It lets enrolled sites make five calls of the Fleet API, and nothing else."""

from asyncio import CancelledError
from contextlib import suppress
from http import HTTPStatus

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from ...common.deployment.greeting import ENROL, HEADER, Greeting
from ...common.errors import FedlungError
from ...common.flower_internals import ACTIVATE, DEACTIVATE, HEARTBEAT, PULL, PUSH, SuperLink
from ...common.progress import console
from .folder import ServerFolder
from .mailroom import Mailroom

SMALL, LARGE = 2**12, 2**30  # bytes
LONGEST_BODY = dict.fromkeys((ENROL, ACTIVATE, DEACTIVATE, HEARTBEAT, PULL), SMALL) | {PUSH: LARGE}
ASK_FOR_A_KIT = "Ask the coordinator for a new kit: fedlung provision --reissue NAME."


class Turned(Exception):
    """An answer of the gate's own."""

    def __init__(self, status: HTTPStatus, text: str = "") -> None:
        self.response = PlainTextResponse(text or status.phrase, status)


class Gate:
    def __init__(self, link: SuperLink, mailroom: Mailroom, folder: ServerFolder) -> None:
        self._link, self._mailroom, self._folder = link, mailroom, folder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with suppress(ClientDisconnect):
                await self._admit(Request(scope, receive), send)
        except Turned as turned:
            await turned.response(scope, receive, send)
        except FedlungError as error:
            console.print(str(error))
            text = "The server cannot use its own disk. Its log says more."
            await PlainTextResponse(text, HTTPStatus.INSUFFICIENT_STORAGE)(scope, receive, send)

    async def _admit(self, request: Request, send: Send) -> None:
        path, size = request.scope["path"], request.headers.get("content-length", "")
        if request.method != "POST" or path not in LONGEST_BODY:
            raise Turned(HTTPStatus.NOT_FOUND)
        if not (key := self._link.caller(request.headers)):
            raise Turned(HTTPStatus.UNAUTHORIZED, "The call is not signed, or not lately.")
        if not size.isdecimal() or int(size) > LONGEST_BODY[path]:
            raise Turned(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if path == ENROL:
            self._enrol(await request.body(), key)
            hello = Greeting(study=self._folder.roster.study).model_dump_json()
            return await PlainTextResponse(hello)(request.scope, request.receive, send)
        if not (name := self._folder.enrolled.get(key)):
            raise Turned(HTTPStatus.UNAUTHORIZED, "This node is not enrolled.")
        self._note(name, key, request.headers.get(HEADER, ""), joins=path == ACTIVATE)
        try:
            if path == PULL and not await self._mailroom.hold(name, key):
                raise Turned(HTTPStatus.CONFLICT, "This site has a newer connection.")
        except CancelledError:
            raise Turned(HTTPStatus.SERVICE_UNAVAILABLE, "It is stopping.") from None
        await self._link.app(request.scope, request.receive, send)
        if path == PUSH:
            self._mailroom.collect(name)
        if path == DEACTIVATE:
            self._mailroom.end_call(name)
            console.print(f"{name} has left.")
        return None

    def _enrol(self, secret: bytes, key: bytes) -> None:
        name, enrolled = self._folder.holder_of(secret), self._folder.enrolled
        if not name:
            text = f"It does not know this kit, which is withdrawn or replaced. {ASK_FOR_A_KIT}"
            raise Turned(HTTPStatus.FORBIDDEN, text)
        if enrolled.get(key) == name:
            return
        if name in enrolled.values() or key in enrolled:
            console.print(f"Refused a second key for {name}.")
            text = (
                "This kit has already enrolled another key, or this key another kit. If that was "
                f"not you, someone has copied the kit. {ASK_FOR_A_KIT}"
            )
            raise Turned(HTTPStatus.FORBIDDEN, text)
        self._folder.enrol(name, key)
        console.print(f"{name} has enrolled.")

    def _note(self, name: str, key: bytes, header: str, joins: bool) -> None:
        try:
            greeting = Greeting.model_validate_json(header)
        except ValidationError:
            raise Turned(HTTPStatus.FORBIDDEN, "It serves only `fedlung site start`.") from None
        earlier = self._mailroom.greetings.get(key)
        if not joins and not earlier:
            raise Turned(HTTPStatus.CONFLICT, "The server has restarted.")
        if joins or greeting != earlier:
            console.print(f"{name} is connected: {greeting.phase}.")
        self._mailroom.greetings[key] = greeting
        if joins:
            self._link.admit(key)
        self._link.keep_running()
