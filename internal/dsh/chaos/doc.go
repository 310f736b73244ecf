// Package chaos tests subgate's promises about unattended work from the outside, through a real
// DSH, bridge, gateway and engine. It consists of tests only.
//
// A seed gives a scenario: some pieces of work, and a timeline of faults that strike while they run.
// The oracle then checks that each piece which DSH has accepted is in one of these states, and no other:
//
//   - It is done, exactly once.
//   - A person has cancelled it, and it stays cancelled.
//   - It waits for a cause that still lasts. It is listed, and alerted if the wait is long.
//   - It has failed for a good reason. It is listed and alerted.
//
// The oracle shares no code with the product. Its evidence is DSH's logs, the requests that reach the
// model, the side effects of a tool, the output of `subgate agenda --json`, and the alerts.
//
// A seed fixes what happens and in what order, but not how the processes interleave, so a failure
// may need several runs of its seed to come back.
package chaos
