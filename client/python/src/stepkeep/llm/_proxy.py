"""The default base transports. They follow the environment's proxies, which a client with a transport ignores."""

import urllib.request

import httpx2


class _Proxied(httpx2.BaseTransport):
    def __init__(self) -> None:
        self._client = httpx2.Client()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return self._client.send(request, stream=True)

    def close(self) -> None:
        self._client.close()


class _AsyncProxied(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._client = httpx2.AsyncClient()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._client.send(request, stream=True)

    async def aclose(self) -> None:
        await self._client.aclose()


def default_base() -> httpx2.BaseTransport:
    return _Proxied() if urllib.request.getproxies() else httpx2.HTTPTransport()


def default_async_base() -> httpx2.AsyncBaseTransport:
    return _AsyncProxied() if urllib.request.getproxies() else httpx2.AsyncHTTPTransport()
