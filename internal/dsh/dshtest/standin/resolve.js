// Turns an installed DSH 0.1.0-rc.8 into a test set-up for 0.2.0-rc.2, of which only the core packages can be installed.
// Node imports this file before DSH's launcher. Each package of DSH then comes from one of four places:
// the real core, a stand-in in this folder, nowhere, or else the older version, with the few changes below.

import { registerHooks } from 'node:module'
import { pathToFileURL } from 'node:url'

const SCOPE = '@deepseek-ai/'
/** The URL of the folder in which `make setup` has installed the core. */
const coreFolder = pathToFileURL(`${new URL(import.meta.url).searchParams.get('core')}/`).href

/** These packages are the real ones. make/dsh/core/package.json has their versions. */
const CORE = ['cordis', 'dsh-agent', 'dsh-llm', 'dsh-session', 'dsh-session-persistence', 'dsh-tools', 'dsh-scope', 'dsh-system-prompt', 'dsh-util-values']

/**
 * These packages behave differently in 0.2.0-rc.2. Each stand-in takes its package's row, so that a patch means the same on both versions.
 * @type {Record<string, string>}
 */
const STAND_INS = {
  'dsh-agent-loop': 'factory.js',
  'dsh-api-gateway': 'controller.js',
  'dsh-compaction-basic': 'compaction.js',
  'dsh-jobs-local': 'jobs.js',
  'dsh-schedule': 'schedule.js',
  'dsh-session-persistence-jsonl': 'store.js',
  'dsh-subagent': 'subagents.js',
  'dsh-tool-bash': 'bash.js',
  'dsh-tool-workflow': 'workflow.js',
}

/** The stand-ins do the work of these packages, or no test needs them. */
const LEFT_OUT = new RegExp(
  '^dsh-(bash-sandbox|command-(compact|feedback)|compaction-tool-result-pruner|llm-(deepseek|pi-ai)|permission-presets|session-(projection|query-sqlite)|' +
    'shell-env|skill.*|spill-(local|policy)|subagent-.*|token-meter|tool-(jobs|ralph|skill|subagent.*)|typert-(loader|registry)|workflow-worker-thread)$',
)

/**
 * The changes that the older packages need in order to run on the newer core.
 * @type {[RegExp, any][]}
 */
const UPGRADES = [
  [/\bsession\.events\b/g, 'session.snapshotEvents()'],
  [/\bkind: "plugin",\s*plugin: /g, 'kind: '],
  [/"agent\/session-start"/g, '"agent/created"'],
  [/^import \{(.*)\} from "@deepseek-ai\/dsh-(llm|session)";$/gm, importMovedHelpers],
]

/**
 * Three helpers have moved to a package of their own.
 * @type {(statement: string, names: string, packageName: string) => string}
 */
function importMovedHelpers(_statement, names, packageName) {
  const { moved = [], others = [] } = Object.groupBy(names.split(','), (name) => (/assertNever|deepFreeze|snapshotJsonValue/.test(name) ? 'moved' : 'others'))
  return `import {${others}} from "${SCOPE}dsh-${packageName}"; import {${moved}} from "${SCOPE}dsh-util-values";`
}

registerHooks({
  resolve(specifier, context, next) {
    if (!specifier.startsWith(SCOPE)) return next(specifier, context)
    const [name] = specifier.slice(SCOPE.length).split('/')
    if (CORE.includes(name)) return next(specifier, { ...context, parentURL: coreFolder })
    const file = STAND_INS[name] ?? (LEFT_OUT.test(name) && 'nothing.js')
    return next(file ? new URL(file, import.meta.url).href : specifier, context)
  },

  load(url, context, next) {
    const loaded = next(url, context)
    if (!url.includes(`/${SCOPE}dsh-`) || url.startsWith(coreFolder) || loaded.format !== 'module') return loaded
    return { ...loaded, source: UPGRADES.reduce((source, [pattern, replacement]) => source.replace(pattern, replacement), String(loaded.source)) }
  },
})
