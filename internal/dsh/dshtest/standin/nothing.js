// The plugin that takes the row of each package that is left out.

export function apply() {}
