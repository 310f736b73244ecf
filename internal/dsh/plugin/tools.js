// The DSH tools whose bodies run in the bridge process.

import { log } from './bridge.js'
import { messageOf } from './rpc.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { ToolDefinition, ToolRunContext } from '@deepseek-ai/dsh-tools' */
/** @import { Bridge } from './bridge.js' */

/** @typedef {{ code: string, message: string }} Failure */
/** @typedef {Pick<ToolDefinition, 'name' | 'description' | 'parameters'> & { unsent: Failure, unanswered: Failure }} Tool */

/**
 * Must not reject, which would stop DSH's boot.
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
   * The open calls. The bridge process asks before a call does anything to the outside world,
   * so whether it may have is known here even if that process dies.
   * @type {Map<number, { proceeded: boolean }>}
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
    bridge.handle('tools/proceed', ({ id }) => {
      const call = this.#open.get(id)
      if (!call) throw new Error('the call has ended')
      call.proceeded = true
    })
  }

  async register() {
    for (const tool of /** @type {Tool[]} */ (await this.#bridge.call('tools/list'))) {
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
    const call = { proceeded: false }
    /** @type {Failure} */
    let failure
    this.#open.set(id, call)
    try {
      const logged = agent?.session.events.findLast((event) => event.type === 'tool/call' && event.data.callId === callId)
      const written = logged?.type === 'tool/call' ? logged.data.arguments : undefined
      const session = agent && (await describeSession(this.#ctx, agent.session))
      const answer = await this.#bridge.call(`tools/call/${tool.name}`, { id, session, args: exactJSON(args, written) }, { signal })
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
    // DSH records the code of its own errors only.
    const { HarnessError } = await import('@deepseek-ai/dsh-llm')
    throw new HarnessError(failure.message, failure.code)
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
 * Returns what JavaScript makes of a JSON text. That holds no -0 or Infinity, which DSH rejects in a result.
 * @param {string} text
 * @returns {string}
 */
function rounded(text) {
  return JSON.stringify(JSON.parse(text))
}
