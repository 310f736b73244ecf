# How often this agent may wake itself and create goals. An edit takes effect at once;
# check it with: subgate policy explain
# A key set here wins over shared.yml in this folder. Remove the key to let that file decide.

limits:
  # The least interval of a repeating reminder, and the ladder's step.
  minIntervalSeconds: 1800
  # Wake-ups in a row with no word from a human.
  maxConsecutiveCount: 6
  # Wake-ups for each session in a calendar day.
  maxPerDayCount: 48
  # Wake-ups for each session in any 60 minutes; 0 sets no limit.
  maxPerHourCount: 0
  # Unattended turns other than wake-ups since the last attended one, for a session and its sub-agents together.
  maxAutoTurnsCount: 256
  # The least delay of a one-shot reminder that is set while a human waits; the usual floor if left out.
  # firstDelaySeconds: 60
  # Goals that a session may create within the window.
  createLimitCount: 3
  # The length of that sliding window.
  createWindowMinutes: 60
  # The first round in which the model may declare its goal blocked.
  blockAfterRoundsCount: 3

rules:
  # The IANA time zone in which a day starts; the machine's if left out.
  # dayZone: Europe/Berlin
  # The kinds of message source that count as a word from a human.
  humanKinds: [user]
  # With ladder, each wake-up in a row puts the next one a step further off; with even, it doesn't.
  intervalMode: ladder
  # The least delay of a one-shot reminder in even mode.
  evenIntervalSeconds: 1800
  # Whether to write a notice of a streak's length and times when a human ends it.
  summarizeStreak: true
  # Whether to compact a long session while its cache is warm, if it next wakes after the cache's end.
  compactBeforeSleep: false
