"""The client for asyncio apps."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Self, cast

import aiohttp
from yarl import URL

from slatestream.client.bodies import Profile, Receipt, Slate
from slatestream.client.core import CLOSE_TIMEOUT_S, Core, Events, Request, Steps, T, next_page
from slatestream.client.wire import Answer, Call


class AsyncClient(Core):
    """`Client`, with each verb that waits as a coroutine.

    Its background sender is a thread, so queued events are flushed at exit even after the event loop has gone.
    """

    _session: aiohttp.ClientSession | None = None
    _loop: asyncio.AbstractEventLoop | None = None

    async def rank(self, request: Request) -> Slate:
        """See `Client.rank`."""
        return await self._run(self._rank(request))

    async def pages(self, request: Request) -> AsyncIterator[Slate]:
        """See `Client.pages`."""
        while (slate := await self.rank(request))["items"]:
            yield slate
            request = next_page(request, slate)

    async def send(self, events: Events) -> Receipt:
        """See `Client.send`."""
        return await self._run(self._send(events))

    async def user(self, user: str | int) -> Profile | None:
        """See `Client.user`."""
        return await self._run(self._user(user))

    async def erase(self, user: str | int) -> None:
        """See `Client.erase`."""
        await self._run(self._erase(user))

    async def status(self) -> dict[str, Any]:
        """See `Client.status`."""
        return await self._run(self._status())

    async def flush(self, timeout: float = 10.0) -> bool:
        """See `Client.flush`."""
        return await asyncio.to_thread(self._outbox.flush, timeout)

    async def close(self, timeout: float = CLOSE_TIMEOUT_S) -> None:
        """See `Client.close`."""
        session, self._session = self._session, None
        if session:
            await session.close()
        await asyncio.to_thread(self._close, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, steps: Steps[T]) -> T:
        try:
            call = next(steps)
            while True:
                try:
                    async with asyncio.timeout(call.timeout_s):
                        answer = await self._exchange(call)
                except (OSError, aiohttp.ClientError) as error:
                    call = steps.throw(self._endpoint.unreachable(call, error))
                else:
                    call = steps.send(answer)
        except StopIteration as finished:
            return cast(T, finished.value)

    async def _exchange(self, call: Call) -> Answer:
        endpoint, loop = self._endpoint, asyncio.get_running_loop()
        if self._session is None or self._loop is not loop:  # a session belongs to the loop that made it
            self._session = aiohttp.ClientSession(headers=endpoint.headers, cookie_jar=aiohttp.DummyCookieJar())
            self._loop = loop
        url = URL(endpoint.origin + endpoint.prefix + call.path, encoded=True)
        session = self._session

        async def attempt() -> Answer:
            async with session.request(call.method, url, data=call.body, allow_redirects=False) as response:
                return Answer(response.status, await response.read())

        try:
            return await attempt()
        except aiohttp.ClientConnectionError:  # it may have been closed while idle; every call is safe to repeat
            return await attempt()
