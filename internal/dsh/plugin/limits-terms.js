// Code generated from packages policy and failcode by TestPluginHasTheTermsOfTheLimits. DO NOT EDIT.

export const terms = {
  "tools": [
    "create_goal",
    "update_goal"
  ],
  "toolPrefix": "schedule_",
  "harmless": [
    "schedule_list",
    "schedule_view",
    "schedule_delete"
  ],
  "unchecked": [
    "update_goal"
  ],
  "looping": [
    "schedule",
    "goal",
    "subagent-settled"
  ]
}

export const codes = {
  "bridgeDown": "BRIDGE_DOWN",
  "cutSuffix": "_CUT",
  "retriedByDSH": [
    "SERVER",
    "RATE_LIMIT",
    "TRANSPORT",
    "ENGINE_DOWN",
    "EMPTY_RESPONSE",
    "BRIDGE_DOWN",
    "SERVER_KEPT",
    "RATE_LIMIT_KEPT",
    "ENGINE_DOWN_KEPT"
  ]
}
