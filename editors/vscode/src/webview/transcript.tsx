// The scrolling conversation. Only its end is drawn at first, and more as the user scrolls up.

import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Conversation, type Question, runningTurn } from "../shared/conversation";
import type { ThreadItem, Turn } from "../shared/protocol";
import { isGuardWarning, SEE_DISABLED } from "../shared/words";
import { Button, Icon, Prose } from "./controls";
import { Item } from "./items";
import { QuestionCard } from "./questions";
import { ask, sentMessages } from "./store";
import { TurnEnd, Working } from "./turn-end";

const ROWS_IN_A_STEP = 50;
/** This near to the end, the view follows what is added. */
const FOLLOW_PIXELS = 40;

type Row = { id: string; turn: Turn; item?: ThreadItem };

export function Transcript({ state }: { state: Conversation }) {
  const scroller = useRef<HTMLDivElement>(null);
  const content = useRef<HTMLDivElement>(null);
  const earlier = useRef<HTMLDivElement>(null);
  const lastTop = useRef(0);
  const follows = useRef(true);
  /** While the user reads further up, the rows start at a fixed one, so that none vanishes above them. */
  const [reach, setReach] = useState<{ from: string | null; more: number }>({ from: null, more: ROWS_IN_A_STEP });
  const { rows, isWhole } = lastRows(state.turns, reach.from, reach.more);
  const hasEarlier = !isWhole || state.olderCursor !== null;
  const firstRow = rows[0]?.id ?? null;

  function keepAtEnd() {
    if (!follows.current || !scroller.current) return;
    scroller.current.scrollTop = scroller.current.scrollHeight;
    lastTop.current = scroller.current.scrollTop;
  }

  function follow() {
    follows.current = true;
    setReach({ from: null, more: ROWS_IN_A_STEP });
    keepAtEnd();
  }

  function isAtEnd() {
    const { scrollTop = 0, scrollHeight = 0, clientHeight = 0 } = scroller.current ?? {};
    // A hidden view has no size, and keeps its place.
    return clientHeight > 0 && scrollHeight - scrollTop - clientHeight < FOLLOW_PIXELS;
  }

  function onResize() {
    // When rows shrink, the end can come into sight with no scroll.
    if (!follows.current && isAtEnd()) follow();
    else keepAtEnd();
  }

  function onScroll({ currentTarget: { scrollTop, clientHeight } }: { currentTarget: HTMLElement }) {
    if (clientHeight === 0) return;
    if (!follows.current && isAtEnd()) follow();
    // Growth alone also leaves the end, but never moves up.
    if (!isAtEnd() && follows.current && scrollTop < lastTop.current) {
      follows.current = false;
      setReach({ from: firstRow, more: 0 });
    }
    lastTop.current = scrollTop;
  }

  function showEarlier() {
    // The browser keeps the reader's place as rows come in above, but not at the very top.
    if (scroller.current?.scrollTop === 0) scroller.current.scrollTop = 1;
    if (isWhole) void ask("loadOlder");
    setReach({ from: firstRow, more: ROWS_IN_A_STEP });
  }

  useLayoutEffect(keepAtEnd);
  useLayoutEffect(follow, [sentMessages.value]);
  useEffect(() => {
    const observer = new ResizeObserver(onResize);
    for (const element of [scroller.current, content.current]) if (element) observer.observe(element);
    return () => observer.disconnect();
  }, []);
  useEffect(() => {
    const observer = new IntersectionObserver(([entry]) => entry?.isIntersecting && showEarlier(), {
      root: scroller.current,
      rootMargin: "400px",
    });
    if (earlier.current) observer.observe(earlier.current);
    return () => observer.disconnect();
  }, [firstRow, isWhole, state.olderCursor]);

  const running = runningTurn(state);
  const isOwn = ({ request }: Question) => request.params.threadId === state.thread.id;
  const asked = new Set(state.questions.filter(isOwn).map(({ item }) => item?.id));
  const noticesAfter = (id: string | null) =>
    state.notices
      .filter(({ after }) => after === id)
      .map(({ text }, index) => (
        <p key={`notice ${id} ${index}`} class="notice">
          <Icon name="warning" tone="warning" label="Warning" />
          <span>
            <Prose text={text} />{" "}
            {isGuardWarning(text) && (
              <button type="button" class="link" onClick={() => ask("run", "guard")}>
                {SEE_DISABLED}
              </button>
            )}
          </span>
        </p>
      ));
  const draw = ({ id, turn, item }: Row): VNode[] => {
    if (!item) return [<TurnEnd key={id} turn={turn} state={state} />, ...noticesAfter(id)];
    // A question shows its command or patch whole.
    if (asked.has(id) && item.type !== "mcpToolCall") return noticesAfter(id);
    const isLive = turn === running && item === turn.items.at(-1);
    return [<Item key={id} item={item} cwd={state.thread.cwd} isLive={isLive} />, ...noticesAfter(id)];
  };

  return (
    <div class="transcript">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: The keyboard must be able to scroll it. */}
      <div ref={scroller} role="log" aria-label="Conversation" aria-live="off" tabIndex={0} onScroll={onScroll}>
        <div ref={content} class="rows">
          {hasEarlier ? (
            <div ref={earlier} class="earlier">
              <Button onClick={showEarlier}>Show earlier</Button>
            </div>
          ) : (
            noticesAfter(null)
          )}
          {rows.flatMap(draw)}
          {state.questions.map((question) => (
            <QuestionCard key={question.id} question={question} thread={state.thread} />
          ))}
          {state.questions.length === 0 && <Working state={state} />}
        </div>
      </div>
      {!follows.current && (
        <div class="to-end">
          <Button primary={state.questions.length > 0} onClick={follow}>
            <Icon name="arrow-down" />
            {state.questions.length > 0 ? "Waiting for you" : "Latest"}
          </Button>
        </div>
      )}
    </div>
  );
}

/** The rows from `more` before the row `from`, or before the end. The cost is that of the rows, not of the thread. */
function lastRows(turns: Turn[], from: string | null, more: number): { rows: Row[]; isWhole: boolean } {
  const rows: Row[] = [];
  let left = from === null ? more : Number.POSITIVE_INFINITY;
  for (const row of backwards(turns)) {
    if (left === 0) return { rows: rows.reverse(), isWhole: false };
    rows.push(row);
    left = row.id === from ? more : left - 1;
  }
  return { rows: rows.reverse(), isWhole: true };
}

function* backwards(turns: Turn[]): Generator<Row> {
  for (const turn of turns.toReversed()) {
    yield { id: turn.id, turn };
    for (let index = turn.items.length - 1; index >= 0; index--) {
      const item = turn.items[index];
      if (item) yield { id: item.id, turn, item };
    }
  }
}
