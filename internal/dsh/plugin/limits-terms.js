// Code generated from policy.Terms by TestPluginHasTheTermsOfTheLimits. DO NOT EDIT.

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
