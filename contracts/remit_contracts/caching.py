"""A cache for functions whose arguments an agent or a tenant can make large."""

from collections import OrderedDict
from collections.abc import Callable
from functools import wraps
from threading import Lock

# Small entries would otherwise be too many, because each also has a fixed cost.
_DEFAULT_MAX_ENTRIES = 2048


def cache_by_size[*Arguments, Result](
    max_total_size: int,
    get_size: Callable[..., int],
    max_entries: int = _DEFAULT_MAX_ENTRIES,
) -> Callable[[Callable[[*Arguments], Result]], Callable[[*Arguments], Result]]:
    """Like `functools.lru_cache`, but also limit the total size of the entries.

    `get_size` returns the size of an entry from the function's arguments, in any unit.
    """

    def decorate(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
        results: OrderedDict[tuple[*Arguments], Result] = OrderedDict()
        total_size = 0
        lock = Lock()

        @wraps(function)
        def call_cached(*arguments: *Arguments) -> Result:
            nonlocal total_size
            with lock:
                if arguments in results:
                    results.move_to_end(arguments)
                    return results[arguments]
            result = function(*arguments)
            size = get_size(*arguments)
            with lock:
                if size <= max_total_size and arguments not in results:
                    results[arguments] = result
                    total_size += size
                while total_size > max_total_size or len(results) > max_entries:
                    evicted_arguments, _ = results.popitem(last=False)
                    total_size -= get_size(*evicted_arguments)
            return result

        return call_cached

    return decorate
