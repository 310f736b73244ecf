// Registers the DSH tools that are implemented in the bridge process.

import { log } from './bridge.js'
import { readChannel } from './channel.js'
import { codedError } from './compat/llm.js'
import { eventsOf } from './compat/sessions.js'
import { messageOf } from './rpc.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { ToolRunContext } from '@deepseek-ai/dsh-tools' */
/** @import { Bridge } from './bridge.js' */
/** @import { Failure, Tool } from './contract/tools.js' */

/**
 * This must not reject, since that would keep DSH from starting.
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export async function mountTools(ctx, bridge) {
  const tools = new Tools(ctx, bridge)
  const register = () => tools.register().catch((error) => log(`its own tools, if any, are left out: ${messageOf(error)}`))
  bridge.handle('tools/available', register)
  await register()
}

class Tools {
  #ctx
  #bridge
  #lastId = 0
  /** @type {Set<string>} */
  #registered = new Set()
  /**
   * The calls in progress. The bridge process asks for permission before a call has any side effect,
   * so the plugin knows whether one was possible, even if that process dies.
   * @type {Map<number, { agent?: Agent, proceeded: boolean }>}
   */
  #open = new Map()
  /**
   * Each result as the bridge process wrote it, by its call's arguments.
   * @type {WeakMap<object, string>}
   */
  #results = new WeakMap()

  /**
   * @param {Context} ctx
   * @param {Bridge} bridge
   */
  constructor(ctx, bridge) {
    this.#ctx = ctx
    this.#bridge = bridge
    bridge.handle('tools/proceed', (id) => {
      this.#openCall(id).proceeded = true
    })
    bridge.handle('tools/channel', (id) => {
      const { agent } = this.#openCall(id)
      return agent ? readChannel(ctx, agent.session) : { turn: 0 }
    })
  }

  /** @param {number} id */
  #openCall(id) {
    const call = this.#open.get(id)
    if (!call) throw new Error('the call has ended')
    return call
  }

  async register() {
    for (const tool of await this.#bridge.call('tools/list')) {
      const { name, description, parameters } = tool
      if (this.#registered.has(name)) continue
      this.#ctx.tools.register({
        name,
        description,
        parameters,
        output: {
          schema: { type: 'object' },
          render: (args, value) => [{ type: 'text', text: exactJSON(value, this.#results.get(Object(args))) }],
        },
        execute: (args, execution) => this.#execute(tool, args, execution),
      })
      this.#registered.add(name)
    }
  }

  /**
   * @param {Tool} tool
   * @param {unknown} args
   * @param {ToolRunContext} execution
   */
  async #execute(tool, args, { agent, callId, signal }) {
    const id = ++this.#lastId
    const call = { agent, proceeded: false }
    /** @type {Failure} */
    let failure
    this.#open.set(id, call)
    try {
      const logged = agent && eventsOf(agent.session).findLast((event) => event.type === 'tool/call' && event.data.callId === callId)
      const written = logged?.type === 'tool/call' ? logged.data.arguments : undefined
      const session = agent && { ...(await describeSession(this.#ctx, agent.session)), cwd: agent.session.header.cwd }
      const answer = await this.#bridge.call('tools/call', { id, tool: tool.name, session, args: exactJSON(args, written) }, { signal })
      if (!answer.failure) {
        this.#results.set(Object(args), answer.result)
        return JSON.parse(rounded(answer.result))
      }
      failure = answer.failure
    } catch (error) {
      const { code, message } = call.proceeded ? tool.unanswered : tool.unsent
      failure = { code, message: message + (signal.aborted ? 'the call was cancelled' : messageOf(error)) }
      log(`${tool.name}: ${failure.message}`)
    } finally {
      this.#open.delete(id)
    }
    throw await codedError('HarnessError', failure)
  }
}

/**
 * Returns value as JSON: the text that it was parsed from, whose numbers are not rounded,
 * unless that is unknown or a policy has changed the value since.
 * @param {unknown} value
 * @param {string | undefined} source
 * @returns {string}
 */
function exactJSON(value, source) {
  const text = JSON.stringify(value)
  // DSH passes on arguments that don't parse as a string.
  return source && typeof value === 'object' && rounded(source) === text ? source : text
}

/**
 * Returns a JSON text with its numbers as JavaScript rounds them. It contains no -0 or Infinity, since DSH rejects those in a result.
 * @param {string} text
 * @returns {string}
 */
function rounded(text) {
  return JSON.stringify(JSON.parse(text))
}
