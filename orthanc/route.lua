-- Sends each stable image series to dejascan.
--
-- This cannot loop. All that dejascan sends back is Structured Reports, each in a series of its
-- own with modality SR, and only the modalities below are routed.
--
-- A series that is missed, because dejascan was down or Orthanc restarted, is fetched by the
-- next sweep.

local ROUTED = { MR = true, CT = true, KO = true } -- KO for rejection notes

function OnStableSeries(seriesId, tags, metadata)
  if ROUTED[tags['Modality']] then
    -- Permissive: an instance that is refused does not stop the others.
    local job = { Resources = { seriesId }, Asynchronous = true, Permissive = true }
    RestApiPost('/modalities/dejascan/store', DumpJson(job, true))
  end
end
