// The browser's side of django-redisops realtime events. See docs/realtime.md.

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 10000;
const CONNECT_TIMEOUT_MS = 20000;
const RELOAD_GAP_MS = 10000;
const RELOADED_AT = "django_redisops.reloadedAt";

/** Follow a token's channels. Each event is handed to `onEvent` once, in its channel's order. */
export function subscribe(options) {
  return new Subscription(options);
}

/** An answer other than a stream. `status` is an HTTP status, also over WebSocket. */
class Refusal extends Error {
  constructor(status, message, retryAfter) {
    super(message);
    this.status = status;
    this.retryMs = 1000 * Number(retryAfter) || 0;
  }

  // Not 404, which some proxies answer during a deploy.
  get isFinal() {
    return [400, 401, 403, 405, 501].includes(this.status);
  }
}

class Subscription {
  status = "connecting";
  #options;
  #token;
  #positions = null;
  #failures = 0;
  #attempt;
  #watchdog;
  #silenceMs;
  #wake = () => {};

  constructor(options) {
    if (!options?.url || !(options.token || options.refresh)) {
      throw new TypeError("subscribe() needs `url`, and `token` or `refresh`.");
    }
    this.#options = { onReset: reloadPage, onError: console.error, ...withoutBlanks(options) };
    this.#token = options.token;
    this.#run(new URL(options.url, location.href));
  }

  /** Where the subscription has come to. A later `subscribe` can resume from it. */
  get cursor() {
    if (!this.#positions) return String(this.#options.cursor ?? "").trim();
    return [...this.#positions].map(([name, seq]) => `${quote(name)}=${seq}`).join(",");
  }

  close() {
    this.#setStatus("closed");
    this.#attempt.abort();
    this.#wake();
  }

  async #run(url) {
    const { transport, refresh } = this.#options;
    const read = transport === "websocket" || url.protocol.startsWith("ws") ? readWebSocket : readEventStream;
    while (this.status !== "closed") {
      const { signal } = (this.#attempt = new AbortController());
      const isFreshToken = !this.#token;
      let leastWaitMs = 0;
      this.#silenceMs = CONNECT_TIMEOUT_MS;
      this.#noteLife();
      try {
        this.#token ||= await newToken(refresh, signal);
        signal.throwIfAborted();
        const token = String(this.#token).trim();
        if (!/^[\w.-]+$/.test(token)) throw new Refusal(403, "The token is not valid.");
        await read(new URL(url), token, this.cursor, signal, (message) => {
          if (!signal.aborted) this.#receive(message);
        });
      } catch (error) {
        if (error instanceof Refusal) {
          leastWaitMs = error.retryMs;
          if (error.status === 403 && !isFreshToken) this.#token = null;
          else if (error.isFinal) this.#giveUp(error);
        } else if (!signal.aborted) {
          console.warn("The realtime connection failed, and will be tried again.", error);
        }
      }
      clearTimeout(this.#watchdog);
      this.#attempt.abort();
      if (!this.#token && !refresh) this.#giveUp(new Refusal(403, "The token has ended; pass `refresh`."));
      this.#setStatus("connecting");
      if (this.status !== "closed") await this.#pause(leastWaitMs);
    }
  }

  #receive(message) {
    if (message.type === "ready") {
      this.#positions = new Map(Object.entries(message.positions));
      this.#silenceMs = 2000 * message.keepalive + 5000;
      this.#failures = 0;
      this.#setStatus("open");
    } else if (message.type === "event" || message.type === "reset") {
      this.#positions.set(message.channel, message.seq);
      this.#tell(message.type === "event" ? "onEvent" : "onReset", message);
    } else if (message.type === "expired") {
      this.#token = null;
    }
    this.#noteLife();
  }

  // A connection that died without closing, as after a change of network, shows only as silence.
  #noteLife() {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => this.#attempt.abort(), this.#silenceMs);
  }

  // The wait is random, so that a restarted server's clients do not all return at once.
  async #pause(leastMs) {
    const longestMs = Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** this.#failures++);
    let timer;
    await new Promise((resolve) => {
      this.#wake = resolve;
      timer = setTimeout(resolve, leastMs + longestMs * (0.5 + Math.random() / 2));
      addEventListener("online", resolve);
    });
    clearTimeout(timer);
    removeEventListener("online", this.#wake);
  }

  #giveUp(error) {
    if (this.status === "closed") return;
    this.close();
    this.#tell("onError", error);
  }

  #setStatus(status) {
    if (this.status === status || this.status === "closed") return;
    this.status = status;
    this.#tell("onStatus", status);
  }

  #tell(callback, value) {
    try {
      this.#options[callback]?.(value);
    } catch (error) {
      reportError(error); // The page's own bug must not end the stream.
    }
  }
}

async function newToken(refresh, signal) {
  if (typeof refresh === "function") {
    const aborted = new Promise((_, reject) => signal.addEventListener("abort", reject));
    const token = await Promise.race([refresh(), aborted]);
    if (!token) throw new Refusal(403, "`refresh` gave no token.");
    return token;
  }
  const response = await fetch(refresh, { signal, cache: "no-store", headers: { Accept: "application/json" } });
  if (!response.ok) throw await refusalOf(response);
  const token = isOfType(response, "application/json") && (await response.json()).token;
  if (!token) throw new Refusal(403, `${refresh} did not answer {"token": ...}. Has the user logged out?`);
  return token;
}

// Unlike EventSource, fetch keeps the token out of the URL, and shows statuses and keep-alives.
async function readEventStream(url, token, cursor, signal, receive) {
  const headers = { Accept: "text/event-stream, application/json", "Realtime-Token": token };
  if (cursor) headers["Last-Event-ID"] = cursor;
  const response = await fetch(url, { signal, headers, cache: "no-store" });
  if (!response.ok) throw await refusalOf(response);
  if (!isOfType(response, "text/event-stream")) return; // Such as a maintenance page.
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    receive({ type: "ping" });
    for (const line of lines) {
      if (line.startsWith("data: ")) receive(JSON.parse(line.slice(6)));
    }
  }
}

function readWebSocket(url, token, cursor, signal, receive) {
  url.protocol = url.protocol.replace("http", "ws");
  url.searchParams.set("cursor", cursor);
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(url, ["redisops.v1", `token.${token}`]);
    socket.onmessage = ({ data }) => receive(JSON.parse(data));
    socket.onclose = ({ code, reason }) => (code > 4000 ? reject(new Refusal(code - 4000, reason)) : resolve());
    signal.addEventListener("abort", () => {
      socket.close();
      resolve();
    });
  });
}

async function refusalOf(response) {
  const { detail } = await response.json().catch(() => ({}));
  const message = detail ?? `${response.url} answered ${response.status}.`;
  return new Refusal(response.status, message, response.headers.get("Retry-After"));
}

function isOfType(response, type) {
  return response.headers.get("Content-Type")?.startsWith(type);
}

function quote(name) {
  return encodeURIComponent(name).replace(/%3A|%2F|%40/g, decodeURIComponent);
}

function withoutBlanks(options) {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value != null));
}

// A cached page brings its old cursor back with it, and must not reload in a tight loop.
function reloadPage() {
  let waitMs = 0;
  try {
    waitMs = Math.min(RELOAD_GAP_MS, Number(sessionStorage.getItem(RELOADED_AT)) + RELOAD_GAP_MS - Date.now());
    sessionStorage.setItem(RELOADED_AT, Date.now() + Math.max(0, waitMs));
  } catch {
    // Storage is blocked, as in a sandboxed frame.
  }
  setTimeout(() => location.reload(), Math.max(0, waitMs));
}
