// Package chaos tests subgate's promises about unattended work from the outside, through a real
// DSH, bridge, gateway and engine. It consists of tests only.
package chaos
