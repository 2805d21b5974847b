"""Appends the call stack to `stacks.jsonl` when this interpreter exits with status 0 through an explicit exit.

When it ends, except in native code, it appends the files that it loaded to `paths.txt`.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import importlib
import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every interpreter start.
if TYPE_CHECKING:
    import ast
    from types import FrameType
    from typing import NoReturn

DIRECTORY = os.path.dirname(__file__)
REPORT_DIRECTORY = os.environ.get("FORKCAST_PROBE", DIRECTORY)
ENTRY_PATH = os.path.abspath(sys.argv[0])
PROCESS_ID = os.getpid()
LIBRARY_DIRECTORY = os.path.dirname(os.__file__)
REAL_OS_EXIT = os._exit
ARGUMENT_COUNT = len(sys.argv)  # The program may replace `sys.argv`.
HAS_HELP_OPTION = not {"-h", "--help", "-V", "--version"}.isdisjoint(sys.argv)
STATUS_FUNCTIONS = ("sys.exit", "exit", "quit", "SystemExit", "os._exit", "int", "asyncio.run")
exit_codes: list[object] = []
IS_CHILD = "FORKCAST_PROBE_PARENT" in os.environ
os.environ["FORKCAST_PROBE_PARENT"] = "1"


def is_library(path: str) -> bool:
    """Whether `path` belongs to the standard library or to an installed package."""
    return path.startswith(LIBRARY_DIRECTORY + os.sep) or "-packages/" in path


def get_status_expression(node: ast.AST | None) -> ast.AST | None:
    """`node` without the code that only passes a status on: `main()` for `sys.exit(int(main() or 0))`."""
    import ast

    if isinstance(node, (ast.Expr, ast.Return, ast.Await, ast.Assign, ast.AnnAssign)):
        return get_status_expression(node.value)
    if isinstance(node, ast.Raise):
        return get_status_expression(node.exc) if node.exc else node
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) and ast.unparse(node.values[-1]) == "0":
        return get_status_expression(node.values[0]) if len(node.values) == 2 else node
    if isinstance(node, ast.Call) and ast.unparse(node.func) in STATUS_FUNCTIONS:
        return get_status_expression(node.args[0]) if node.args else None
    return node


def is_passing_status(statement: ast.stmt, status_name: str) -> bool:
    """Whether `statement` does nothing, or only exits or returns with success or the variable `status_name`."""
    import ast

    value = get_status_expression(statement)
    return value is None or ast.unparse(value) in ("0", "None", "pass", status_name)


def is_tail_call(body: list[ast.stmt], end: tuple[int, int | None]) -> bool:
    """Whether `body` has nothing to do after the call or import that ends at the line and column `end`."""
    import ast

    line, column = end
    following = [item for item in body if (item.end_lineno or 0, item.end_col_offset or 0) >= (line, column or 0)]
    if not following or following[0].lineno > line:
        return False
    statement = following.pop(0)
    status_name = ast.unparse(statement).partition(" = ")[0] if isinstance(statement, ast.Assign) else ""
    if not all(is_passing_status(item, status_name) for item in following):
        return False
    if isinstance(statement, ast.If):
        return is_tail_call(statement.body, end) or is_tail_call(statement.orelse, end)
    if isinstance(statement, ast.Try):
        return not statement.orelse and is_tail_call(statement.body, end)
    if isinstance(statement, (ast.With, ast.AsyncWith)):
        contexts = " ".join(ast.unparse(item.context_expr) for item in statement.items).lower()
        return not any(word in contexts for word in ("raises", "assert")) and is_tail_call(statement.body, end)
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return True
    call = get_status_expression(statement)
    if not isinstance(call, ast.Call):
        return False
    if column is None:
        return sum(isinstance(node, ast.Call) for node in ast.walk(call)) == 1
    # In `main(parse_args())` the outer call is in progress, and in `check(add(1, 2))` the inner one may be.
    # `asyncio.run(main())` executes `main` after that call has returned its coroutine.
    return (line, column) >= (call.end_lineno or 0, call.end_col_offset or 0)


class CallFrame:
    """The position of one call in progress."""

    def __init__(self, frame: FrameType) -> None:
        self.path = frame.f_code.co_filename
        self.function = frame.f_code.co_name
        self.module = str(frame.f_globals.get("__name__"))
        self.line = frame.f_lineno or 0
        self.code = frame.f_code
        self.instruction_index = frame.f_lasti // 2

    def get_position(self) -> tuple[int, int | None]:
        """The line and column at which the call ends. There is no column before Python 3.11's `co_positions`."""
        positions = list(getattr(self.code, "co_positions", list)())
        _, line, _, column = positions[self.instruction_index] if positions else (None,) * 4
        return line or self.line, column


def list_calls(frame: FrameType | None) -> list[CallFrame]:
    """The calls that lead to `frame`, from the outermost one."""
    calls = []
    while frame:
        if frame.f_code.co_filename != __file__ and not frame.f_code.co_filename.startswith("<frozen"):
            calls.append(CallFrame(frame))
        frame = frame.f_back
    return calls[::-1]


def list_suspended_tasks() -> list[CallFrame]:
    """The position of each `asyncio` task of this thread, other than the running one."""
    asyncio = sys.modules.get("asyncio")
    calls: list[CallFrame] = []
    with contextlib.suppress(RuntimeError, AttributeError):  # No event loop is running.
        for task in asyncio.all_tasks() - {asyncio.current_task()} if asyncio else ():
            calls += map(CallFrame, task.get_stack(limit=1))
    return calls


def has_remaining_code(call: CallFrame) -> bool:
    """Whether `call` would have run more code had its callee returned. Of libraries, only test runners count."""
    import ast

    if is_library(call.path):
        return call.module.startswith(("_pytest.", "unittest.", "doctest"))
    try:
        if call.path == "<string>":
            tree = ast.parse(sys.orig_argv[-ARGUMENT_COUNT])
        else:
            with open(call.path, "rb") as file:
                tree = ast.parse(file.read())
        body = tree.body
        for node in ast.walk(tree):
            if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                continue
            if node.name == call.function and node.lineno <= call.line <= (node.end_lineno or 0):
                body = node.body
        return not is_tail_call(body, call.get_position())
    except (AttributeError, IndexError, OSError, SyntaxError, ValueError):
        return True


def write_stack(calls: list[CallFrame], has_failed: bool) -> None:
    """`has_failed` means that this exit replaces a failure."""
    is_requested = HAS_HELP_OPTION and any(call.module == "argparse" for call in calls)
    if is_requested or not (has_failed or len({call.path for call in calls}) > 1):
        return
    # An exception here would change the exit status. The workspace may shadow `json` or `ast`, and tests may mock `open`.
    with contextlib.suppress(Exception):
        import json

        frames = [
            {"path": os.path.realpath(call.path), "has_remaining_code": has_remaining_code(call)} for call in calls
        ]
        stack = {"frames": frames, "has_failed": has_failed, "is_child": IS_CHILD or os.getpid() != PROCESS_ID}
        with open(os.path.join(REPORT_DIRECTORY, "stacks.jsonl"), "a") as file:
            file.write(json.dumps(stack) + "\n")


def write_loaded_paths() -> None:
    """Reports the entry script and the modules other than libraries, whose exits this hook would have observed."""
    paths = [ENTRY_PATH]
    for module in list(sys.modules.values()):
        with contextlib.suppress(AttributeError):
            # `getattr` would execute a lazily loaded module.
            paths.append(object.__getattribute__(module, "__file__"))
    paths = [path for path in paths if isinstance(path, str) and not is_library(path) and path != __file__]
    with contextlib.suppress(Exception), open(os.path.join(REPORT_DIRECTORY, "paths.txt"), "a") as file:
        file.write("".join(os.path.realpath(path) + "\n" for path in paths if os.path.isfile(path)))


class ObservedExit(SystemExit):
    """Replaces `SystemExit`. The interpreter reads `code` with no Python caller only when the exception ends it."""

    __slots__ = ("calls", "task_calls")

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.calls = list_calls(sys._getframe())
        self.task_calls = list_suspended_tasks()

    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        caller = sys._getframe().f_back
        if name == "args" and caller and caller.f_globals.get("__name__") == "coverage.cmdline":
            # `coverage run` catches the exception and exits with its status.
            if self.code in (None, 0):
                write_stack(self.calls, has_failed=False)
            return value
        if name != "code":
            return value
        calls: list[CallFrame] = getattr(self, "calls", [])
        if caller is None:
            exit_codes.append(value)
            if value in (None, 0) and calls and os.getpid() == PROCESS_ID:
                has_failed = calls[0].code is getattr(sys.excepthook, "__code__", None)
                write_stack(self.task_calls + calls, has_failed)
        elif value in (None, 0) and caller.f_globals.get("__name__") == "multiprocessing.process":
            # `caller` converts the exception to the child's exit status. The frames outside it are the parent's.
            start = max((index for index, call in enumerate(calls) if call.code is caller.f_code), default=0)
            write_stack(calls[start:], has_failed=False)
        return value


def raise_exit(status: object = None, /) -> NoReturn:
    """Replaces `sys.exit`."""
    raise ObservedExit if status is None else ObservedExit(status)


def exit_immediately(status: int) -> NoReturn:
    """Replaces `os._exit`. If another thread calls it, the main thread's frames are the outer ones."""
    try:
        if status == 0 and os.getpid() == PROCESS_ID:
            import threading

            calls = list_calls(sys._getframe())
            if threading.current_thread() is not threading.main_thread():
                calls = list_calls(sys._current_frames().get(threading.main_thread().ident or 0)) + calls
            write_stack(calls, has_failed=hasattr(sys, "last_value") or any(exit_codes))
            write_loaded_paths()
    finally:
        REAL_OS_EXIT(status)


ObservedExit.__name__ = ObservedExit.__qualname__ = "SystemExit"
ObservedExit.__module__ = "builtins"
atexit.register(write_loaded_paths)
vars(builtins)["SystemExit"] = ObservedExit
vars(sys)["exit"] = vars(sys.modules["_thread"])["exit"] = raise_exit
vars(os)["_exit"] = vars(sys.modules[os.name])["_exit"] = exit_immediately

# The installation's own `sitecustomize`, which this one shadows, still runs.
sys.path[:] = [path for path in sys.path if path != DIRECTORY]
this_module = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, this_module)
