// The agent loop: it runs turns for as long as the inbox has messages, and stops after one that fails or is rejected.

import { agentEvents, assembleContextFor } from '@deepseek-ai/dsh-agent'
import { errorChain, LlmError } from '@deepseek-ai/dsh-llm'
import { createScope } from '@deepseek-ai/dsh-scope'
import { joinContextSections, renderContextSections } from '@deepseek-ai/dsh-system-prompt'
import { textMessage, textOf } from './common.js'
import { Inbox } from './inbox.js'
import { Step } from './step.js'

/** @import { InboxTarget } from '@deepseek-ai/dsh-agent' */
/** @import { Session, UserMessage } from '@deepseek-ai/dsh-session' */

/**
 * What an agent is busy with.
 * @typedef {object} Activity
 * @property {'turns' | 'maintenance'} kind
 * @property {AbortController} abort
 * @property {Promise<unknown>} [done] settles when the activity has ended
 * @property {boolean} [wakeAfter] is set if a message came that this activity won't take
 */

export class Agent {
  #loop
  /** @type {Activity | undefined} */
  #activity
  /** Each time that a session is opened, its first request logs a header. */
  hasLoggedHeader = false

  /**
   * @param {any} loop the context of the loop's plugin
   * @param {Session} session
   * @param {object} options
   */
  constructor(loop, session, options) {
    this.#loop = loop
    this.id = session.id
    this.session = session
    this.options = options
    /** @type {any} */
    this.dispatch = agentEvents(loop, /** @type {any} */ (this))
    this.scope = createScope(loop, this)
    this.ctx = this.scope.ctx
    this.inbox = new Inbox(session, this.dispatch)
  }

  get status() {
    return this.#activity?.kind === 'turns' ? 'running' : 'idle'
  }

  /** @param {UserMessage} message */
  followup(message) {
    this.send(message, 'next-turn', true)
  }

  /** @param {UserMessage} message */
  steer(message) {
    this.send(message, 'next-step', true)
  }

  /** @param {UserMessage} message */
  inject(message) {
    this.send(message, 'next-step', false)
  }

  /** @type {(message: UserMessage, target: InboxTarget, wakes: boolean) => void} */
  send(message, target, wakes) {
    const isAfterAbort = wakes && Boolean(this.#activity?.abort.signal.aborted)
    this.inbox.append(isAfterAbort ? 'next-turn' : target, message)
    if (wakes) this.wakeDriver(isAfterAbort)
  }

  /** @param {{ kind: string }} cause */
  cancel(cause, { keepInbox = false } = {}) {
    if (!keepInbox) this.inbox.clear()
    this.#activity?.abort.abort(cause)
  }

  async whenIdle() {
    while (this.#activity) await this.#activity.done
  }

  /** @param {(signal: AbortSignal) => Promise<unknown>} job */
  runMaintenance(job) {
    if (this.#activity) throw new Error(`the agent ${this.id} is busy`)
    return this.#run('maintenance', ({ abort }) => job(abort.signal))
  }

  /** Starts a turn, even with an empty inbox. DSH declares this method private, but the Telegram channel calls and replaces it. */
  wakeDriver(isAfterAbort = false) {
    const activity = this.#activity
    if (activity) {
      activity.wakeAfter ||= isAfterAbort || activity.kind === 'maintenance'
      return
    }
    this.#run('turns', (turns) =>
      this.#loop.agents.withInitiator(this, async () => {
        while ((await this.turn()) && this.inbox.hasPending) Object.assign(turns, { abort: new AbortController(), wakeAfter: false })
      }),
    ).catch((error) => console.error(`agent loop: ${this.id} can't run a turn: ${error.message}`))
  }

  /**
   * @param {Activity['kind']} kind
   * @param {(activity: Activity) => Promise<unknown>} work
   */
  async #run(kind, work) {
    const { promise: done, resolve } = Promise.withResolvers()
    /** @type {Activity} */
    const activity = (this.#activity = { kind, abort: new AbortController(), done })
    const announce = () => kind === 'turns' && this.dispatch.emit('agent/status', { status: this.status })
    try {
      announce()
      return await work(activity)
    } finally {
      this.#activity = undefined
      announce()
      if (activity.wakeAfter && this.inbox.hasPending && activity.abort.signal.reason?.kind !== 'disposed') this.wakeDriver()
      resolve(undefined)
    }
  }

  /** Runs one turn, and reports whether the next one may follow. */
  async turn() {
    const { signal } = /** @type {Activity} */ (this.#activity).abort
    if (signal.aborted) return false
    const turn = (this.session.snapshotEvents().findLast((event) => event.type === 'turn/start')?.data.turn ?? 0) + 1
    const position = { turn, step: 0 }
    this.session.append('turn/start', { turn })
    /** @type {any} */
    let reason
    try {
      reason = { kind: await this.#runSteps(position, signal) }
    } catch (error) {
      const failure = error instanceof LlmError ? error.failure : { code: 'UNKNOWN', message: errorChain(error) }
      reason = signal.aborted ? { kind: 'aborted', reason: { ...signal.reason } } : { kind: 'error', error: failure }
      if (!signal.aborted) this.dispatch.emit('agent/error', { ...position, error })
    }
    this.session.append('turn/end', { turn, reason })
    return position.step > 0 && ['completed', 'max-tokens'].includes(reason.kind)
  }

  /**
   * Returns the kind of the turn's ending.
   * @param {{ turn: number, step: number }} position its step counts those that have started
   * @param {AbortSignal} signal
   */
  async #runSteps(position, signal) {
    /** @type {string | undefined} The model has no more to do once this is set, unless a message comes. */
    let ending
    for (;;) {
      const next = { turn: position.turn, step: position.step + 1 }
      const claimed = this.inbox.claim(position.step === 0 ? 'next-turn' : 'next-step', next.turn)
      const assembly = await this.#loop.systemPrompt.assemble(assembleContextFor(/** @type {any} */ (this), signal))
      signal.throwIfAborted()
      const proposal = { kind: 'enter', messages: [...claimed, ...this.#changedContext(assembly)] }
      const { kind, messages } = await this.dispatch.waterfall('agent/pre-step', { messages: claimed, ...next, signal }, async () => proposal)
      signal.throwIfAborted()
      if (kind === 'reject') return 'blocked'
      if (messages.length === 0 && (ending || position.step === 0)) return ending ?? 'completed'

      position.step = next.step
      const outcome = await new Step(this.#loop, this, next, signal).run(assembly, messages)
      if (ending !== 'max-tokens') ending = outcome
      signal.throwIfAborted()
      if (ending && this.inbox.nextStep.length === 0) await this.dispatch.serial('agent/turn-stopping', { turn: next.turn, signal })
      signal.throwIfAborted()
      if (ending && this.inbox.nextStep.length === 0) return ending
    }
  }

  /**
   * Returns a message with the runtime context, unless the history's latest one says the same.
   * @param {any} assembly
   */
  #changedContext(assembly) {
    const sections = renderContextSections(assembly)
    const text = joinContextSections(sections)
    const latest = this.session.deriveMessages().findLast(({ source }) => String(source.kind) === 'runtime-context')
    return text && text !== textOf(latest?.content ?? []) ? [textMessage(text, { kind: 'runtime-context', form: 'snapshot', sections })] : []
  }
}
