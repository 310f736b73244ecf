// Sub-agents. One in the foreground gives its answer to the call that started it. One in the background can be continued:
// it and its parent send each other messages, and each time that it has no more to do it is closed and its parent is told.

import { randomUUID } from 'node:crypto'
import { foldConsumedWork } from '@deepseek-ai/dsh-agent'
import { boundContextSummary, createUserMessage } from '@deepseek-ai/dsh-llm'
import { registerTool, textMessage, textOf } from './common.js'

export const inject = ['agents', 'sessionPersistence', 'sessions', 'tools']

/** What a parent is told of each way in which its sub-agent's last turn can end. */
const ENDINGS = new Map([
  ['completed', 'finished'],
  ['aborted', 'was stopped before it finished'],
  ['blocked', 'declined the task'],
])
const FAILED = 'failed before it finished'

/** @param {any} ctx */
export function apply(ctx) {
  const subagents = new SubAgents(ctx)
  ctx.provide('subagents', subagents)

  ctx.on('workspace/session-stop', (/** @type {any} */ { sessionId }) => {
    for (const child of subagents.childrenOf(sessionId)) child.cancel({ kind: 'parent' })
  })
  const parameters = { description: 'string', prompt: 'string', run_in_background: 'boolean' }
  registerTool(ctx, 'subagent', parameters, async ({ description, prompt, run_in_background: inBackground = true }, { agent, signal }) =>
    inBackground ? `started subagent ${await subagents.startInBackground(agent, description, prompt)}` : subagents.run(agent, description, prompt, signal),
  { mayOverlap: true })
  registerTool(ctx, 'send_message', { agent_id: 'string', message: 'string' }, async ({ agent_id: id, message }, { agent }) => {
    await subagents.sendMessage(agent, id, [{ type: 'text', text: message }])
    return `message delivered to ${id}`
  })
}

export class SubAgents {
  #ctx
  /**
   * The background sub-agents that are being closed.
   * @type {Map<string, Promise<unknown>>}
   */
  #closing = new Map()

  /** @param {any} ctx */
  constructor(ctx) {
    this.#ctx = ctx
  }

  /**
   * @param {string} id
   * @returns {any[]} the live ones
   */
  childrenOf(id) {
    return this.#ctx.agents.list().filter((/** @type {any} */ { session: { header } }) => header.origin === 'subagent' && header.parentSession === id)
  }

  /**
   * Runs a sub-agent to its end, and returns its answer.
   * @type {(parent: any, label: string, prompt: string, signal: AbortSignal) => Promise<string>}
   */
  async run(parent, label, prompt, signal) {
    signal.throwIfAborted()
    const { agent, dispose } = await this.#create(parent, label, 'one-shot')
    const stop = () => agent.cancel({ kind: 'parent' })
    signal.addEventListener('abort', stop)
    if (!signal.aborted) agent.followup(textMessage(prompt, { kind: 'user' }))
    await agent.whenIdle()
    signal.removeEventListener('abort', stop)
    await dispose()
    const { ending, answer } = outcomeOf(agent)
    if (ending !== ENDINGS.get('completed')) throw new Error(`the subagent ${ending}`)
    return answer
  }

  /** @type {(parent: any, label: string, prompt: string) => Promise<string>} */
  async startInBackground(parent, label, prompt) {
    const handle = await this.#create(parent, label, 'continuable')
    handle.agent.followup(textMessage(`${prompt}\nYour parent agent id is "${parent.id}".`, { kind: 'user' }))
    this.#closeWhenDone(handle)
    return handle.agent.id
  }

  /**
   * Sends a message to the sender's parent or to one of its children. It joins a running turn, or starts one.
   * @type {(sender: any, id: string, content: any[]) => Promise<void>}
   */
  async sendMessage(sender, id, content) {
    const source = /** @type {any} */ ({ kind: 'agent-message', form: 'relay', senderSessionId: sender.id })
    const message = createUserMessage({ content: [{ type: 'text', text: `Agent ${sender.id} sent a message: ` }, ...content], source })
    if (id === sender.session.header.parentSession) this.#ctx.agents.get(id).steer(message)
    else await this.#sendToChild(sender, id, message, 'next-step')
  }

  /**
   * Sends a child a message that keeps its own source. DSH doesn't export this method's name.
   * @type {(parent: any, id: string, content: any[], source: any, signal: AbortSignal, delivery: string) => Promise<void>}
   */
  [Symbol.for('dsh.subagent.deliverPrompt')](parent, id, content, source, _signal, delivery) {
    return this.#sendToChild(parent, id, createUserMessage({ content, source }), delivery === 'queue' ? 'next-turn' : 'next-step')
  }

  /** @type {(parent: any, id: string, message: unknown, queue: string) => Promise<void>} */
  async #sendToChild(parent, id, message, queue) {
    await this.#closing.get(id)
    const live = this.#ctx.agents.get(id)
    if (live) return live.send(message, queue, true)

    const stored = await this.#ctx.sessionPersistence.open(id, 'read')
    const descriptor = (await stored.read()).events.find((/** @type {any} */ { type }) => type === 'subagent/descriptor')?.data
    if (stored.header.parentSession !== parent.id || descriptor?.mode !== 'continuable') throw new Error(`${parent.id} can't continue the subagent ${id}`)
    const agentOptions = { provider: descriptor.agentProvider, model: descriptor.agentModel }
    const handle = await this.#ctx.agents.resume({ resumeSessionId: id, parentAgent: parent, agentOptions })
    handle.agent.send(message, queue, true)
    this.#closeWhenDone(handle)
  }

  /** @type {(parent: any, label: string, mode: string) => Promise<any>} */
  #create(parent, label, mode) {
    const { cwd, delegationDepth = 0 } = parent.session.header
    const { provider, model } = parent.session.requestHeader().config
    return this.#ctx.agents.create({
      sessionId: randomUUID(),
      parentAgent: parent,
      meta: { cwd, origin: 'subagent', parentSession: parent.id, delegationDepth: delegationDepth + 1 },
      agentOptions: { provider, model },
      setup: (/** @type {unknown} */ _, /** @type {any} */ { session }) =>
        void session.append('subagent/descriptor', { mode, provider: 'spawn', label, agentProvider: provider, agentModel: model }),
    })
  }

  /**
   * A sub-agent is done once it is idle, with no queued message and no live child. It is stored and closed before its parent is told.
   * If that fails, the parent is told that the sub-agent has failed.
   * @param {{ agent: any, dispose(): Promise<void> }} handle
   */
  #closeWhenDone({ agent, dispose }) {
    const close = async () => {
      const { ending, answer } = await dispose().then(() => outcomeOf(agent), () => ({ ending: FAILED, answer: '' }))
      this.#closing.delete(agent.id)
      const summary = `Background subagent ${agent.id} ${ending}.`
      const source = { kind: 'subagent-settled', form: 'notice', summary: boundContextSummary(summary), senderSessionId: agent.id }
      const parent = this.#ctx.get('agents')?.get(agent.session.header.parentSession)
      parent?.send(textMessage(`${summary}\n${answer}`, source), parent.status === 'idle' ? 'next-turn' : 'next-step', true)
    }
    const check = () => {
      const isDone = this.#ctx.get('agents')?.get(agent.id) === agent && agent.status === 'idle' && !agent.inbox.hasPending && this.childrenOf(agent.id).length === 0
      if (isDone && !this.#closing.has(agent.id)) this.#closing.set(agent.id, close().catch((error) => console.error(`subagent: ${error.message}`)))
    }
    for (const event of ['agent/status', 'agent/inbox/discarded']) agent.ctx.on(event, () => void setImmediate(check))
  }
}

/**
 * Says how an agent's work ended, since its session was last opened.
 * @param {any} agent
 */
function outcomeOf({ session }) {
  /** @type {any[]} */
  const events = session.snapshotEvents(session.firstLiveSeq)
  const last = events.findLast(({ type }) => type === 'assistant/message')
  const ending = ENDINGS.get(foldConsumedWork(events).end?.data.reason.kind ?? 'aborted') ?? FAILED
  return { ending, answer: textOf(last?.data.message.content ?? []) }
}
