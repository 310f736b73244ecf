// By 0.1.5: the store lists headers with their revisions, and a stored log is read through a handle.

import { showSubgate } from '../shaping.js'

export const inject = ['sessionPersistence']

export function apply(ctx) {
  const store = ctx.sessionPersistence
  const prototype = Object.getPrototypeOf(store)
  const laterHeader = ({ seedLength, ...header }) => ({ ...header, isSeeded: seedLength !== undefined })
  const list = async () => (await store.listSnapshots()).map(({ header, revision }) => ({ header: laterHeader(header), revision }))
  const open = async (id, access) => {
    if (access !== 'read') throw new Error(`session "${id}" is already owned`)
    const { meta, events } = await store.inspect(id)
    return {
      header: laterHeader(meta),
      inheritedEventCount: meta.seedLength ?? 0,
      read: async (offset = 0, length = Infinity) => ({ events: events.slice(offset, offset + length) }),
      close: async () => {},
    }
  }
  showSubgate(prototype, 'list', () => list)
  showSubgate(prototype, 'open', () => open)
  for (const gone of ['listSnapshots', 'inspect', 'load']) showSubgate(prototype, gone, () => undefined)
}
