// Pauses the agent, gives it a goal, and looks for the hold, for TestTheCommandAndAHoldInThePage.

import { withPage } from './browser.mjs'

await withPage(async (page, send) => {
  await send('Hello.')
  await page.getByText('Hello from the model.').first().waitFor()

  await send('/subgate')
  await page.getByText(/5h 42% until .* Today: \$/).first().waitFor()
  await send('/subgate pause')
  await page.getByText('Paused. Your own messages').first().waitFor()

  await send('/goal Count the stars')
  await page.getByText(/work is held/i).first().waitFor()
  await send('/subgate')
  await page.getByText('Held (paused)').first().waitFor()

  await send('/subgate resume')
  await page.getByText('One star so far').first().waitFor()
})
