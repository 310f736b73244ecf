// In the newest source: a root registry takes the executor's place, and tools are listed as whole definitions.
// It builds on tool-batches.

import { showSubgate } from '../shaping.js'

export const inject = ['tools']

export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.tools)
  showSubgate(prototype, 'setRoot', () => () => {})
  showSubgate(prototype, 'getAll', () => (agent) => ctx.tools.schemas(agent).map(({ name }) => ctx.tools.get(name, agent)))
  for (const gone of ['setExecutor', 'schemas']) showSubgate(prototype, gone, () => undefined)
}
