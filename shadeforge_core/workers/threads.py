"""Threads, for functions that spend their time in libraries that release the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Full, Queue
from typing import Any

from shadeforge_core.resources import get_available_memory_bytes, get_cpu_count

MAX_THREADS = 16


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], bytes_per_item: int = 1
) -> Iterator[Result]:
    """Yield the results in order. After an error, running calls finish and no others start."""
    with _create_executor(bytes_per_item) as executor:
        yield from executor.map(function, items)


@contextmanager
def submit_to_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], bytes_per_item: int = 1
) -> Iterator[list[Future[Result]]]:
    """Provide a future for each item, so that one's error does not stop the others.

    On exit, running calls finish and no others start.
    """
    executor = _create_executor(bytes_per_item)
    try:
        yield [executor.submit(function, item) for item in items]
    finally:
        executor.shutdown(cancel_futures=True)


def _create_executor(bytes_per_item: int) -> ThreadPoolExecutor:
    thread_count = min(get_cpu_count(), MAX_THREADS, get_available_memory_bytes() // bytes_per_item)
    return ThreadPoolExecutor(max(thread_count, 1))


def consume_in_thread[Item](
    consume: Callable[[Iterator[Item]], None], items: Iterable[Item], queue_length: int
) -> None:
    """Run `consume(items)` in another thread, while this one produces up to `queue_length` ahead.

    An exception of the producer is raised inside `consume`, so that it can discard its output.
    """
    messages: Queue[tuple[str, Any]] = Queue(queue_length)

    def receive_items() -> Iterator[Item]:
        while (message := messages.get())[0] == "item":
            yield message[1]
        if message[0] == "error":
            raise message[1]

    def send_message(kind: str, value: Any = None) -> bool:
        """Return False if the consumer has exited."""
        while not future.done():
            with suppress(Full):
                messages.put((kind, value), timeout=0.1)
                return True
        return False

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(consume, receive_items())
        try:
            all(send_message("item", item) for item in items)
        except BaseException as error:
            send_message("error", error)
            raise
        send_message("end")
        future.result()
