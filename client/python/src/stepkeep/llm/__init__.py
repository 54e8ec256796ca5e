"""Makes every HTTP call to a model a step, so that a workflow that resumes gets the replies it has paid for.

    model = openai.OpenAI(http_client=httpx2.Client(transport=llm.Transport(), follow_redirects=True))

It needs the extra `stepkeep[llm]`.
"""

from stepkeep.llm._transport import AsyncTransport, Transport

__all__ = ["AsyncTransport", "Transport"]
