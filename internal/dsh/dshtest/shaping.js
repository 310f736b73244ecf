// The plugin that mounts the shapes of later versions, and what they share. DSH's own code must keep seeing the shapes that it was written for.

/**
 * Mounts the shapes in order, and provides a service once they are all in place.
 * @param {any} ctx
 * @param {{ shapes: string[] }} config
 */
export async function apply(ctx, config) {
  const shapes = await Promise.all(config.shapes.map((name) => import(`./shapes/${name}.js`)))
  ctx.inject([...new Set(shapes.flatMap((shape) => shape.inject ?? []))], (/** @type {any} */ ready) => {
    for (const shape of shapes) shape.apply(ready)
    ready.provide('dshtestShapes', {})
  })
}

/**
 * Gives subgate's plugin its own view of a property or a method, of an object or of a prototype.
 * view(real, self) gets what everyone else would, and returns what subgate does.
 * @param {any} target
 * @param {PropertyKey} name
 * @param {(real: any, self: any) => unknown} view
 */
export function showSubgate(target, name, view) {
  let holder = target
  while (holder && !Object.hasOwn(holder, name)) holder = Object.getPrototypeOf(holder)
  const { get, value } = (holder && Object.getOwnPropertyDescriptor(holder, name)) ?? {}
  Object.defineProperty(target, name, {
    configurable: true,
    enumerable: holder === target && Object.prototype.propertyIsEnumerable.call(target, name),
    get() {
      const real = get ? get.call(this) : value
      return isSubgateAsking() ? view(real, this) : real
    },
  })
}

/** Looks past the shapes themselves, and past the proxies by which Cordis hands out services. */
function isSubgateAsking() {
  const files = new Error().stack?.match(/file:\/\/[^\s)]+/g) ?? []
  const asker = files.find((file) => !/\/dshtest\/shaping\.js|\/@deepseek-ai\/cordis\//.test(file))
  return /\/profiles\/[^/]+\/(node_modules\/)?subgate\//.test(asker ?? '')
}
