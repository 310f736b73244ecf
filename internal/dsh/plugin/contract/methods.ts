// The methods between the plugin and the bridge process, by the side that receives them.
// Each other file here adds one area's methods, as Go declares them.

export interface BridgeCalls {}
export interface BridgeNotifications {}
export interface PluginCalls {}
export interface PluginNotifications {}

type Methods = BridgeCalls & BridgeNotifications & PluginCalls & PluginNotifications

export type BridgeCall = keyof BridgeCalls
export type BridgeNotification = keyof BridgeNotifications
export type PluginMethod = keyof PluginCalls | keyof PluginNotifications

export type Params<M extends keyof Methods> = Methods[M]['params']
export type Result<M extends keyof Methods> = Methods[M] extends { result: infer R } ? R : unknown
export type Part<M extends BridgeCall> = Methods[M] extends { part: infer P } ? P : never

export interface CallOptions<M extends BridgeCall> {
  /** Cancels the call at both ends. */
  signal?: AbortSignal
  /** Receives the parts that come ahead of the result. */
  onProgress?: (part: Part<M>) => void
}

/** What follows the name of a method that the plugin sends. A method with no parameters needs nothing. */
export type Arguments<M extends keyof Methods, Options = never> = [Params<M>] extends [void]
  ? [params?: undefined, options?: Options]
  : [params: Params<M>, options?: Options]

/** Answers a call or receives a notification. */
export type Handler<M extends PluginMethod> = (params: Params<M>, signal: AbortSignal) => Result<M> | Promise<Result<M>>
