// Pauses the agent, gives it a goal, and looks for the hold, for TestTheCommandAndAHoldInThePage.

import assert from 'node:assert/strict'

import { withPage } from './browser.mjs'

await withPage(async (page, send) => {
  await send('Hello.')
  await page.getByText('Hello from the model.').first().waitFor()

  await send('/subgate')
  await page.getByText(/5h 42% until .* Today: \$/).first().waitFor()
  await send('/subgate pause')
  await page.getByText('Paused. Your new messages').first().waitFor()

  await send('/goal Count the stars')
  await page.getByText(/work is held/i).first().waitFor()
  await send('/subgate')
  await page.getByText('Held (paused)').first().waitFor()
  assert.equal(await page.getByText('This turn failed').count(), 0, 'the hold shows as a failure')

  await send('/subgate resume')
  await page.getByText('One star so far').first().waitFor()
})
