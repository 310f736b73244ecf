// An agent's two queues of messages. They are a fold of the whole log, so a fork inherits its parent's queued messages.

/** @import { InboxTarget } from '@deepseek-ai/dsh-agent' */
/** @import { Session, UserMessage } from '@deepseek-ai/dsh-session' */

export class Inbox {
  #session
  /** @type {Record<InboxTarget, UserMessage[]>} */
  #queues = { 'next-step': [], 'next-turn': [] }
  /** The number of the log's events that the queues reflect. */
  #folded = 0

  /**
   * @param {Session} session
   * @param {any} dispatch emits the agent's events
   */
  constructor(session, dispatch) {
    this.#session = session
    this.dispatch = dispatch
  }

  get nextTurn() {
    return this.#queue('next-turn')
  }

  get nextStep() {
    return this.#queue('next-step')
  }

  get hasPending() {
    return this.nextTurn.length + this.nextStep.length > 0
  }

  /** @type {(target: InboxTarget, message: UserMessage) => void} */
  append(target, message) {
    this.mutate(target, this.#queue(target).length, 0, [message], true)
  }

  /** @type {(target: InboxTarget, message: UserMessage) => void} */
  prepend(target, message) {
    this.mutate(target, 0, 0, [message], true)
  }

  /** @type {(id: string, ...replacement: UserMessage[]) => boolean} */
  replace(id, ...replacement) {
    const target = this.nextTurn.some((message) => message.id === id) ? 'next-turn' : 'next-step'
    const index = this.#queue(target).findIndex((message) => message.id === id)
    if (index >= 0) this.mutate(target, index, 1, replacement, true)
    return index >= 0
  }

  /** @param {string} id */
  remove(id) {
    return this.replace(id)
  }

  clear() {
    this.mutate('next-step', 0, Infinity, [], true)
    this.mutate('next-turn', 0, Infinity, [], true)
  }

  /**
   * Takes out the messages of a step: all that wait for one, and at the start of a turn also the first that waits for a turn.
   * @param {InboxTarget} target
   * @param {number} turn
   */
  claim(target, turn) {
    const claimed = [...this.mutate('next-step', 0, Infinity, [], false), ...this.mutate('next-turn', 0, target === 'next-turn' ? 1 : 0, [], false)]
    for (const message of claimed) this.dispatch.emit('agent/inbox/claimed', { message, turn })
    return claimed
  }

  /**
   * Logs one change of a queue, and returns the messages that it removed.
   * @param {InboxTarget} target
   * @param {number} start
   * @param {number} count
   * @param {UserMessage[]} inserted
   * @param {boolean} discards tells a cancellation from a claim
   */
  mutate(target, start, count, inserted, discards) {
    const removed = this.#queue(target).slice(start, start + count)
    if (removed.length + inserted.length === 0) return []
    const kept = [...this.nextTurn, ...this.nextStep].filter((message) => !removed.includes(message))
    const duplicate = kept.find(({ id }) => inserted.some((message) => message.id === id))
    if (duplicate) throw new Error(`the inbox already has the message ${duplicate.id}`)

    const removal = removed.length > 0 && { removedCount: removed.length, ...(discards && { outcome: /** @type {const} */ ('canceled') }) }
    const { data } = this.#session.append('agent/inbox/spliced', { target, start, inserted, ...removal })
    for (const message of discards ? removed : []) this.dispatch.emit('agent/inbox/discarded', { message })
    for (const message of data.inserted) this.dispatch.emit('agent/inbox/inserted', { message })
    return removed
  }

  /** @param {InboxTarget} target */
  #queue(target) {
    for (const { type, data } of this.#session.snapshotEvents(/** @type {any} */ (this.#folded))) {
      if (type === 'agent/inbox/spliced') this.#queues[data.target] = this.#queues[data.target].toSpliced(data.start, data.removedCount ?? 0, ...data.inserted)
    }
    this.#folded = this.#session.seq
    return this.#queues[target]
  }
}
