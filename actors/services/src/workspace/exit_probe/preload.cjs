// Appends to `stacks.jsonl` the files that ended this Node.js process with status 0: through `process.exit`, through a
// promise that the entry script still awaits, or through a listener that handled the entry script's uncaught error.
// When the process ends, it appends the files that it loaded to `paths.txt`.
"use strict";

const { appendFileSync, readFileSync } = require("node:fs");
const { fileURLToPath, pathToFileURL } = require("node:url");
const { promiseHooks } = require("node:v8");

/** Capturing a stack is slow. After this many, every continuation counts as one of the entry script's. */
const MAX_TRACED_COUNT = 5000;
const REPORT_DIRECTORY = process.env.FORKCAST_PROBE;
const IS_CHILD = "FORKCAST_PROBE_PARENT" in process.env;
process.env.FORKCAST_PROBE_PARENT = "1";

/** Source that compares, branches or prints. A file without it only launches other code. */
const CHECK = /\b(assert|expect|throw|if|test|it|stdout|console\.log)\b|[!=]=/;
/** Source whose last statement calls `main`, as in `if (require.main === module) app.main(parseArgs());`. */
const FINAL_MAIN_CALL = /(^|[;{)\n])\s*(await )?([\w.]+\.|require\([^)]*\)\.)?main\(.*\)[\s;}]*$/;
/** Source that defines `main` itself or has an assertion, and so is no launcher. */
const OWN_LOGIC = /\bfunction main\b|\bmain = (async|function|\()|\b(assert|expect)\b/;

/**
 * @param {string} path
 * @returns {boolean} Whether the code in `path` may have work left when its callee exits.
 */
function hasRemainingCode(path) {
  if (path.includes("/node_modules/")) {
    return false;
  }
  try {
    const source = readFileSync(path, "utf8");
    return CHECK.test(source) && (OWN_LOGIC.test(source) || !FINAL_MAIN_CALL.test(source.slice(-500)));
  } catch {
    return true;
  }
}

/**
 * @param {number} limit
 * @param {Function} callee
 * @returns {string[]} The file of each of the `limit` innermost callers of `callee`, or the name of a built-in one.
 */
function listCallerPaths(limit, callee) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Error.prepareStackTrace = (_, sites) => sites.map((site) => site.getFileName() ?? site.getFunctionName() ?? "");
  Error.stackTraceLimit = limit;
  const trace = { stack: /** @type {string[]} */ ([]) };
  Error.captureStackTrace(trace, callee);
  const names = trace.stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return names.map((name) => (name.startsWith("file:") ? fileURLToPath(name) : name));
}

/** @returns {string[]} The file of each call in progress, from the outermost one. */
function listStackPaths() {
  const paths = listCallerPaths(Infinity, listStackPaths).reverse();
  return paths.filter((path) => path.startsWith("/") && path !== __filename);
}

/**
 * Ignores errors: the directory is removed when the command ends, and a program may freeze `Error` or mock `fs`.
 * @param {() => void} observe
 */
function runObserver(observe) {
  try {
    observe();
  } catch {
    // The program must behave as it does without this hook.
  }
}

/**
 * @param {string[]} paths The files that the entry script called, from the outermost one.
 * @param {{ has_failed?: boolean, is_waiting?: boolean }} flags
 */
function writeStack(paths, flags = {}) {
  const frames = [findEntryScript(), ...paths].map((path) => ({ path, has_remaining_code: hasRemainingCode(path) }));
  const stack = { frames, has_failed: false, is_child: IS_CHILD, ...flags };
  appendFileSync(`${REPORT_DIRECTORY}/stacks.jsonl`, `${JSON.stringify(stack)}\n`);
}

/** @param {string} entryScript */
function writeLoadedPaths(entryScript) {
  const paths = [entryScript, ...Object.keys(require.cache)];
  const ownPaths = paths.filter((path) => path.startsWith("/") && path !== __filename && !path.includes("/node_modules/"));
  appendFileSync(`${REPORT_DIRECTORY}/paths.txt`, ownPaths.map((path) => `${path}\n`).join(""));
}

/**
 * @param {string} entryScript
 * @returns {Set<Promise<unknown>>} The `await` and `then` continuations of `entryScript` that have not run.
 */
function trackContinuations(entryScript) {
  const continuations = new Set();
  let tracedCount = 0;
  /** @type {import("node:v8").Init} */
  const recordPromise = (promise, parent) => {
    if (!parent) {
      return;
    }
    try {
      // `await` creates its promise directly, whereas `then` has a built-in frame.
      const callers = ++tracedCount > MAX_TRACED_COUNT ? [entryScript] : listCallerPaths(2, recordPromise);
      if (callers[callers[0] === "then" ? 1 : 0] === entryScript) {
        continuations.add(promise);
      }
    } catch {
      // An exception in a promise hook would end the process.
    }
  };
  /** @param {Promise<unknown>} promise */
  const removePromise = (promise) => continuations.delete(promise);
  promiseHooks.createHook({ init: recordPromise, before: removePromise, settled: removePromise });
  return continuations;
}

/**
 * Wraps `process.emit`, because a listener would be visible to the program.
 * @param {string} entryScript
 */
function observeEvents(entryScript) {
  // A test runner reports pending tests and uncaught errors itself.
  const isChecker = !process.env.NODE_TEST_CONTEXT && hasRemainingCode(entryScript);
  const continuations = isChecker ? trackContinuations(entryScript) : new Set();
  const errorEvents = isChecker ? ["uncaughtException", "unhandledRejection"] : [];
  const entryNames = [entryScript, pathToFileURL(entryScript).href];
  const listenerPaths = new Map();
  const exitingPaths = new Set();
  let isEventLoopEmpty = false;
  const emit = process.emit;
  /** @param {unknown} status The exit status before the `exit` listeners ran. */
  const reportExit = (status) => {
    if (status && !Number(process.exitCode ?? status) && isChecker) {
      writeStack([], { has_failed: true });
    }
    if (!status && isEventLoopEmpty && continuations.size > 0) {
      writeStack([], { is_waiting: true });
    }
    for (const path of status ? [] : exitingPaths) {
      writeStack([path]);
    }
    writeLoadedPaths(entryScript);
  };
  /** @type {(this: unknown, event: string, ...values: any[]) => boolean} */
  const emitEvent = function (event, ...values) {
    const [value] = values;
    runObserver(() => {
      if (event === "newListener" && errorEvents.includes(value)) {
        listenerPaths.set(value, listStackPaths().at(-1));
      } else if (listenerPaths.get(event) && entryNames.some((name) => value?.stack?.includes(name))) {
        exitingPaths.add(listenerPaths.get(event));
      } else if (event === "beforeExit") {
        isEventLoopEmpty = true;
      }
    });
    const hasListeners = Reflect.apply(emit, this, [event, ...values]);
    if (event === "exit") {
      runObserver(() => reportExit(value));
    }
    return hasListeners;
  };
  Object.defineProperty(process, "emit", { value: emitEvent, writable: true, configurable: true });
}

/** @returns {string} */
function findEntryScript() {
  try {
    return require.resolve(process.argv[1] ?? "");
  } catch {
    return "[eval]";
  }
}

const exit = process.exit;
process.exit = (...parameters) => {
  if (Number(parameters[0] ?? process.exitCode ?? 0) === 0) {
    runObserver(() => writeStack(listStackPaths()));
  }
  return exit.apply(process, parameters);
};

runObserver(() => observeEvents(findEntryScript()));
